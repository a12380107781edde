"""The networks that read a face: a detector, identity encoders, and perhaps a swapper."""

from dataclasses import dataclass

import torch
from torch import Tensor

from srap.errors import SetupError
from srap.evaluation.experiment import Experiment
from srap.evaluation.names import OWN, SEEN, UNSEEN
from srap.evaluation.views import View
from srap.models import Detector, Encoder, ModelSet, load_models
from srap.models.encoder import same_encoder
from srap.swappers import Swapper, load_swapper


@dataclass(frozen=True)
class Judges:
    detector: Detector
    encoders: dict[str, Encoder]
    groups: dict[str, list[str]]  # the encoders' names under SEEN and, if there are any, UNSEEN
    fingerprint: str  # of all but the swapper
    swapper: Swapper | None
    twin: str | None  # the name of the encoder that is the swapper's own
    device: torch.device

    @classmethod
    def load(cls, experiment: Experiment, device: torch.device) -> "Judges":
        sets = [load_models(one, device) for one in (experiment.models, *experiment.unseen)]
        encoders = dict(sets[0].encoders)
        groups = {SEEN: list(encoders)}
        for name, encoder in (item for one in sets[1:] for item in one.encoders.items()):
            # Sets overlap, and an encoder that the presets see is not unseen under another name.
            if not any(same_encoder(encoder, other) for other in encoders.values()):
                while name in (*encoders, SEEN, UNSEEN, OWN):
                    name += "'"
                encoders[name] = encoder
                groups.setdefault(UNSEEN, []).append(name)
        if experiment.unseen and UNSEEN not in groups:
            raise SetupError("every encoder of --unseen is also in --models, so none is unseen")
        # A swapper's detector is not the one that the presets used, so neither is ours if we can.
        detector = sets[min(1, len(sets) - 1)].detector
        every = ModelSet(detector, encoders, " ".join(one.fingerprint for one in sets))
        swapper = load_swapper(experiment.swapper, device, every) if experiment.swapper else None
        twin = swapper.seen_in(every) if swapper else None
        return cls(detector, encoders, groups, every.fingerprint, swapper, twin, device)

    def identities(self, view: View) -> dict[str, Tensor]:
        return {
            name: encoder(view.crop(encoder.template.at(encoder.size)).to(self.device))[0]
            for name, encoder in self.encoders.items()
        }
