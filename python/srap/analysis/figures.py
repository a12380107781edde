"""Figures 1, 2, 3 and 6 of the paper, from a study's findings."""

from collections.abc import Callable
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from srap.analysis.findings import LEVELS, MASK_RATIOS, Findings

TILE = 2.6  # inches for each face
PANELS = (11, 4.2)
BAND = (0.1, 0.9)  # the quantiles between which a curve is shaded
BLUE, GREY, RED, ORANGE = "#1f5fa8", "#777777", "#c0392b", "#d98200"
IMPORTANCE_TOP = 0.995  # the quantile at which the map's colours end; a few pixels are far above


def heat_maps(findings: Findings) -> Figure:
    figure, rows = _sheet(findings, ["Clean", "PGD", "Its change", "SRAP", "Its change"])
    eps = LEVELS * findings.preset.eps
    for row, example in zip(rows, findings.examples, strict=True):
        _photo(row[0], example.clean)
        for (plain, heat), delta in ((row[1:3], example.pgd), (row[3:], example.refined)):
            _photo(plain, example.clean + delta)
            _photo(heat, example.clean.mean(0).expand(3, -1, -1))
            size = LEVELS * delta.abs().mean(0).numpy()
            colours = heat.imshow(size, "turbo", vmin=0, vmax=eps, alpha=0.7)
    figure.colorbar(colours, ax=rows, shrink=0.8, aspect=15 * len(rows), label="Change, in levels")
    return figure


def masks(findings: Findings) -> Figure:
    titles = ["Importance", *(f"Mask ratio {ratio:g}" for ratio in MASK_RATIOS)]
    figure, rows = _sheet(findings, titles)
    for row, example in zip(rows, findings.examples, strict=True):
        top = float(example.importance.quantile(IMPORTANCE_TOP))
        row[0].imshow(example.importance.numpy(), "magma", vmin=0, vmax=top)
        dark = 0.25 * example.clean.mean(0)
        for axes, mask in zip(row[1:], example.masks, strict=True):
            _photo(axes, torch.where(mask, 0.25 + 0.75 * example.clean, dark))
            axes.set_xlabel(f"{mask.double().mean():.0%} of the frame")
    return figure


def frequencies(findings: Findings) -> Figure:
    figure = Figure(PANELS, layout="constrained")
    labels = {"centroid": "Spectral centroid, in cycles a pixel", "hf_ratio": "HF ratio"}
    for axes, (measure, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        _curve(axes, findings, measure, BLUE, f"PGD, {_faces(len(findings.names))}")
        _finish(axes, findings, "Component", label)
    return figure


def rank_diagnostics(findings: Findings) -> Figure:
    figure = Figure(PANELS, layout="constrained")
    left, right = figure.subplots(1, 2)
    _curve(left, findings, "spectrum", BLUE, f"PGD, {_faces(len(findings.names))}")
    _curve(left, findings, "shuffled", GREY, "Its pixels shuffled")
    for (name, level), colour in zip(findings.levels.items(), (ORANGE, RED), strict=True):
        label = f"{name.title().replace('_', '-')}: {findings.count_above(level):g} above"
        left.axhline(level, color=colour, linestyle="--", linewidth=1, label=label)
    left.set_title("(a) Spectrum")
    _finish(left, findings, "Component", "Singular value / standard deviation")

    count = len(findings.measured["same_face"])
    _curve(right, findings, "same_face", BLUE, f"Two runs on one face, {_faces(count)}")
    if "other_face" in findings.measured:
        _curve(right, findings, "other_face", GREY, "Runs on two different faces")
    peak = findings.peak
    right.plot(peak, findings.mean("same_face")[peak - 1], "o", c=RED, label=f"Best: k = {peak}")
    right.set_title("(b) Alignment of the leading subspaces")
    _finish(right, findings, "k", "Alignment above chance")
    return figure


FIGURES: dict[str, Callable[[Findings], Figure]] = {
    "figure1.png": heat_maps,
    "figure2.png": frequencies,
    "figure3.png": rank_diagnostics,
    "figure6.png": masks,
}


def _sheet(findings: Findings, titles: list[str]) -> tuple[Figure, Any]:
    """A row for each example, and a column for each title."""
    count = len(findings.examples)
    figure = Figure((TILE * len(titles), TILE * count + 0.4), layout="compressed")
    rows = figure.subplots(
        count, len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for axes, title in zip(rows[0], titles, strict=True):
        axes.set_title(title)
    return figure, rows


def _photo(axes: Any, image: Tensor) -> None:
    axes.imshow(image.clamp(0, 1).permute(1, 2, 0).numpy())


def _curve(axes: Any, findings: Findings, measure: str, colour: str, label: str) -> None:
    rows = findings.measured[measure]
    ranks = range(1, rows.shape[1] + 1)
    low, high = rows.nanquantile(rows.new_tensor(BAND), dim=0)
    axes.fill_between(ranks, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(ranks, findings.mean(measure), color=colour, label=label)


def _finish(axes: Any, findings: Findings, across: str, up: str) -> None:
    rank = findings.preset.rank
    axes.axvline(rank, color="black", linestyle=":", linewidth=1, label=f"Retained rank: {rank}")
    axes.set(xlabel=across, ylabel=up, xlim=(0, axes.dataLim.xmax))
    axes.set_ylim(bottom=min(axes.dataLim.ymin, 0))
    axes.grid(alpha=0.25)
    axes.legend()


def _faces(count: int) -> str:
    return f"{count} face{'s' * (count != 1)}"
