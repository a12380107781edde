"""What every swapper offers. Images are float32 RGB in 0..1, NCHW."""

from abc import ABC, abstractmethod

from torch import Tensor
from torch.nn import functional as F

from srap.faces.align import cut
from srap.models import Encoder, ModelSet
from srap.models.encoder import same_encoder
from srap.models.templates import Template

SUCCESS = 0.05  # the mean L1 distance above which a swap counts as disrupted; pixels are 0..1


class Swapper(ABC):
    """`source` and `target` are the crops that it reads. `encoder` is None if it hides that."""

    differentiable = False

    def __init__(
        self,
        name: str,
        source: Template,
        target: Template,
        encoder: Encoder | None,
        fingerprint: str = "",
    ) -> None:
        self.name, self.source, self.target = name, source, target
        self.encoder, self.fingerprint = encoder, fingerprint

    @abstractmethod
    def swap(self, source: Tensor, target: Tensor) -> Tensor:
        """The aligned targets with the aligned sources' identities. A batch of 1 broadcasts."""

    def align_source(self, images: Tensor, points: Tensor) -> Tensor:
        """Each image, cut around the same five landmarks."""
        return _align(images, points, self.source)

    def align_target(self, images: Tensor, points: Tensor) -> Tensor:
        return _align(images, points, self.target)

    def identity(self, source: Tensor) -> Tensor:
        """Unit vectors of aligned sources, resized as SimSwap does it: to the nearest pixel."""
        if self.encoder is None:
            raise ValueError(f"{self.name} keeps its identity vector inside its graph")
        check_crops("source", source)
        faces = F.interpolate(source.to(self.encoder.mean.device), self.encoder.size)
        return self.encoder(faces).to(source.device)

    def seen_in(self, models: ModelSet) -> str | None:
        """The name of the encoder in `models` that is this swapper's, if one is."""
        for name, encoder in models.encoders.items():
            if self.encoder is not None and same_encoder(self.encoder, encoder):
                return name
        return None


def check_crops(role: str, crops: Tensor, size: int | None = None) -> None:
    shaped = crops.ndim == 4 and crops.shape[1] == 3
    if not (shaped and crops.is_floating_point()) or (size and crops.shape[2:] != (size, size)):
        raise ValueError(
            f"{role} must be floats in 0..1 of shape [N, 3, {size or 'H'}, {size or 'W'}], "
            f"not {crops.dtype} of shape {list(crops.shape)}"
        )


def count_pairs(source: Tensor, target: Tensor) -> int:
    if len(source) != len(target) and 1 not in (len(source), len(target)):
        raise ValueError(f"{len(source)} sources cannot be paired with {len(target)} targets")
    return max(len(source), len(target))


def _align(images: Tensor, points: Tensor, template: Template) -> Tensor:
    poses = template.pose(points).to(images.device).expand(len(images), 3, 3)
    return cut(images, poses, template.size)
