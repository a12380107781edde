"""An ordinary PGD attack on your own model, with its last lines replaced by `refine_step`.

python examples/pgd.py [--device cuda]
"""

import argparse

import torch
from torch import Tensor, nn

import srap_ext

ALPHA, EPS, RANK = 1 / 255, 12 / 255, 50


def update(delta: Tensor, grad: Tensor, x: Tensor) -> Tensor:
    # Plain PGD has these two lines here:
    #     delta = (delta + ALPHA * grad.sign()).clamp(-EPS, EPS)
    #     return (x + delta).clamp(0, 1) - x
    return srap_ext.refine_step(delta, grad, x, alpha=ALPHA, eps=EPS, rank=RANK)


def attack(model: nn.Module, x: Tensor, steps: int = 30) -> Tensor:
    """A change to `x` that turns the model's output away from what it was."""
    x = x.contiguous(memory_format=torch.channels_last)
    model, step = torch.compile(model), torch.compile(update, fullgraph=True)
    delta = torch.empty_like(x).uniform_(-ALPHA, ALPHA)  # the loss has no gradient at zero
    with torch.autocast(x.device.type, torch.bfloat16):
        clean = model(x.clone().requires_grad_()).detach()  # as below, so that it compiles once
        for _ in range(steps):
            changed = (x + delta).requires_grad_()
            loss = -torch.cosine_similarity(model(changed), clean).sum()
            (grad,) = torch.autograd.grad(loss, changed)
            delta = step(delta, grad, x)
    return delta


def your_model() -> nn.Module:
    layers = nn.Conv2d(3, 16, 8, stride=8), nn.GroupNorm(16, 16), nn.Tanh(), nn.Flatten()
    return nn.Sequential(*layers).to(memory_format=torch.channels_last).requires_grad_(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    model = your_model().to(device)
    x = 0.4 + 0.2 * torch.rand(2, 3, 224, 224, device=device)
    delta = attack(model, x)
    cosine = torch.cosine_similarity(model(x + delta), model(x)).max()
    print(f"cosine {cosine:.2f}, largest change {255 * delta.abs().max():.0f}/255")
