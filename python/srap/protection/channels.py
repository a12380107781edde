"""What can happen to a protected photo before a swapper reads it."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from srap.photo.codecs import recompressed
from srap.photo.colour import to_rgb

SHARING_QUALITY = 75  # libjpeg's default, and typical of photo-sharing sites


class Channel(NamedTuple):
    shrink: int
    jpeg: bool

    def apply(self, image: Image.Image) -> Image.Image:
        return self.compress(image.reduce(self.shrink) if self.shrink > 1 else image)

    def compress(self, image: Image.Image) -> Image.Image:
        return recompressed(image, "JPEG", quality=SHARING_QUALITY) if self.jpeg else image


CHANNELS = {"saved": Channel(1, False), "jpeg75": Channel(1, True), "upload": Channel(2, True)}


def to_image(pixels: Tensor) -> Image.Image:
    """[3,H,W] in 0..1, rounded to 8 bits one plane at a time to spare memory."""
    planes = [Image.fromarray((plane * 255).round_().byte().numpy()) for plane in pixels.cpu()]
    return Image.merge("RGB", planes)


def to_pixels(image: Image.Image) -> Tensor:
    return torch.from_numpy(to_rgb(np.asarray(image)))
