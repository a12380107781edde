"""What is left of a face's identity: to the encoders, and in a swapper's output (Table 2)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import torch
from torch import Tensor

from srap.evaluation.fidelity import psnr
from srap.evaluation.judges import Judges
from srap.evaluation.names import OWN
from srap.evaluation.results import Reading
from srap.evaluation.views import View
from srap.faces.align import cut, frame_pose
from srap.swappers import SimSwap, Swapper
from srap.swappers.base import SUCCESS

INSIDE = 0.999  # a resampled pixel has nothing from beyond the edge

Identities = dict[str, Tensor]


def match_readings(
    judges: Judges, found: Identities, reference: Identities, prefix: str = ""
) -> Iterator[Reading]:
    """A group's cosine is its encoders' mean, and it matches if any of them does."""
    cosines = _cosines(judges, found, reference)
    # A cosine that is not a number earns the defence nothing.
    matched = {name: not cosines[name] < one.threshold for name, one in judges.encoders.items()}
    matched |= {group: any(matched[n] for n in names) for group, names in judges.groups.items()}
    for name, cosine in cosines.items():
        yield Reading(f"{prefix}cosine", name, cosine)
        yield Reading(f"{prefix}matched", name, float(matched[name]))


def _cosines(judges: Judges, found: Identities, reference: Identities) -> dict[str, float]:
    cosines = {name: float(vector @ reference[name]) for name, vector in found.items()}
    return cosines | {g: fmean(cosines[n] for n in names) for g, names in judges.groups.items()}


class SwapTest:
    """Swaps a photo with its partner both ways, and compares that with the clean photo's swaps."""

    def __init__(self, judges: Judges, swapper: Swapper, clean: View, partner: View) -> None:
        self._judges, self._swapper, self._clean, self._partner = judges, swapper, clean, partner

    def readings(self, view: View) -> Iterator[Reading]:
        output = self.swap(view, self._partner)
        for name, ism in self._ism(output).items():
            yield Reading("ism", name, ism)
            yield Reading("ism_clean", name, self._clean_ism[name])
        yield Reading("swap_psnr", "", psnr(output, self._as_source))
        distances = {"source": (output - self._as_source).abs().mean(), "target": self._moved(view)}
        for role, distance in distances.items():
            yield Reading(f"{role}_l1", "", float(distance))
            yield Reading(f"{role}_success", "", float(distance > SUCCESS))

    def swap(self, source: View, target: View) -> Tensor:
        swapper, device = self._swapper, self._judges.device
        # SimSwap's single-image script goes from any size to its encoder's in one step.
        whole = source.aligned and isinstance(swapper, SimSwap)
        face = source.pixels if whole else source.crop(swapper.source)
        return swapper.swap(face.to(device), target.crop(swapper.target).to(device)).cpu()

    @cached_property
    def _as_source(self) -> Tensor:
        return self.swap(self._clean, self._partner)

    @cached_property
    def _as_target(self) -> Tensor:
        return self.swap(self._partner, self._clean)

    @cached_property
    def _identities(self) -> Identities:
        return self._read(replace(self._clean, aligned=False))

    @cached_property
    def _clean_ism(self) -> dict[str, float]:
        return self._ism(self._as_source)

    def _ism(self, output: Tensor) -> dict[str, float]:
        """The output keeps the target's pose, so its face is read at the target's landmarks."""
        to_output = frame_pose(output) @ self._partner.pose(self._swapper.target).inverse()
        points = self._partner.points @ to_output[:2, :2].T + to_output[:2, 2]
        return _cosines(self._judges, self._read(View(output, points, points)), self._identities)

    def _read(self, view: View) -> Identities:
        found = self._judges.identities(view)
        if self._swapper.encoder is not None:
            face = view.crop(self._swapper.source).to(self._judges.device)
            found[OWN] = self._swapper.identity(face)[0]
        return found

    def _moved(self, view: View) -> Tensor:
        """L1 with the photo as the target, where the two outputs overlap once pasted back.

        A face that is detected again is cut a little differently, and that is no disruption.
        """
        template, output = self._swapper.target, self.swap(self._partner, view)
        if view.aligned:
            return (output - self._as_target).abs().mean()
        clean = self._clean
        channel = template.pose(view.expected) @ template.pose(clean.expected).inverse()
        pose = frame_pose(output) @ view.pose(template).inverse() @ channel @ clean.pose(template)
        known = torch.ones_like(output[:, :1])
        pasted = cut(torch.cat([output, known], 1), pose[None], template.size)[0]
        return (pasted[:3] - self._as_target[0]).abs()[:, pasted[3] > INSIDE].mean()
