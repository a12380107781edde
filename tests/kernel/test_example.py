"""examples/pgd.py: `refine_step` under torch.compile, autocast and channels-last at once."""

import runpy
from pathlib import Path

import pytest
import torch

import srap_ext

EXAMPLE = runpy.run_path(Path(__file__).resolve().parents[2] / "examples/pgd.py")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_attack_works_within_its_bounds(device):
    with torch.random.fork_rng(devices=[]), torch._dynamo.config.patch(recompile_limit=2):
        torch.manual_seed(0)
        model, x = EXAMPLE["your_model"]().to(device), 0.4 + 0.2 * torch.rand(2, 3, 96, 128)
        x[..., :2, :], x[..., -2:, :] = 0, 1
        x = x.to(device)
        delta = EXAMPLE["attack"](model, x, steps=20)
    assert torch.cosine_similarity(model(x + delta), model(x)).max() < 0.7
    assert delta.dtype == torch.float32 and delta.abs().max() <= torch.tensor(12 / 255)
    assert (x + delta).min() >= 0 and (x + delta).max() <= 1


def test_those_modes_change_no_bit():
    delta, grad, x = torch.rand(3, 2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    inputs = (delta - 0.5) / 30, grad - 0.5, x
    with torch.autocast("cpu"):
        step = torch.compile(EXAMPLE["update"], fullgraph=True)
        got = step(*(one.contiguous(memory_format=torch.channels_last) for one in inputs))
    assert got.equal(srap_ext.refine_step(*inputs))
