"""A photo between reading and encoding."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from srap.errors import PhotoError, SetupError
from srap.photo import colour
from srap.photo.codecs import codec, jpeg, recompressed
from srap.photo.formats import CONVERSIONS, HEAD_BYTES, SUFFIXES, identify
from srap.photo.metadata import Metadata, Tag
from srap.photo.raster import Header, Raster, bands, stored, upright

if TYPE_CHECKING:
    from torch import Tensor

Source = str | os.PathLike[str] | bytes

_JPEG_BLOCK = 16  # the largest block of a JPEG with subsampled colour
# Stands in for WebP, HEIC and AVIF in `compress`: their own encoders are too slow for a loop.
_LIKE_OTHER_CODECS = {"quality": 90, "subsampling": 2}


class Patch(NamedTuple):
    """New pixels, [1,3,h,w], for the part of a photo whose upright corner is (top, left)."""

    top: int
    left: int
    pixels: Tensor


class Photo:
    """Upright RGB pixels, and all that is needed to write changed ones as the same picture.

    It holds the file's integer samples. `pixels` takes four times their memory, so for a large
    photo work with `crop` and give `encode` patches.
    """

    def __init__(self, raster: Raster, format: str) -> None:
        self.format = format
        self._raster = raster
        self._orientation = raster.metadata.orientation
        self._upright = upright(raster.colour, self._orientation)
        self.height, self.width = self._upright.shape[:2]

    @classmethod
    def from_pil(cls, image: Image.Image, *, format: str = "png", keep_gps: bool = False) -> Photo:
        frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
        Header(*image.size, frames).check()
        try:
            image.load()
        except OSError as error:
            raise PhotoError("unreadable", str(error)) from error
        raster = Raster.from_pil(image, Metadata.of(image, keep_gps))
        return cls(colour.convert(raster, _checked(format)), format)

    @classmethod
    def from_tensor(cls, pixels: Tensor, *, format: str = "png") -> Photo:
        """From [C,H,W] or [1,C,H,W] with 1 or 3 channels: floats in 0..1, or uint8."""
        import torch

        image = pixels.detach().cpu()
        image = image[0] if image.ndim == 4 and len(image) == 1 else image
        if image.ndim != 3 or len(image) not in (1, 3):
            raise ValueError(f"expected [3,H,W] or [1,3,H,W], got {list(pixels.shape)}")
        Header(image.shape[2], image.shape[1]).check()
        if image.dtype != torch.uint8:
            if not (image.is_floating_point() and image.min() >= 0 and image.max() <= 1):
                raise ValueError("expected floats in 0..1, or uint8")
            image = (image.float() * 255).round_().byte()
        raster = Raster(image.permute(1, 2, 0).numpy().copy())
        return cls(colour.convert(raster, _checked(format)), format)

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.format][0]

    @property
    def lossless(self) -> bool:
        return self.format in ("png", "tiff", "bmp") or bool(self._raster.options.get("lossless"))

    @property
    def located(self) -> bool:
        """Whether the output will hold a GPS position."""
        return self._raster.metadata.located

    @cached_property
    def grey(self) -> bool:
        """Whether the photo has no colour, so that a change must have equal channels."""
        return colour.is_grey(self._raster.colour)

    @cached_property
    def pixels(self) -> Tensor:
        """float32 [1,3,H,W] in 0..1. `del photo.pixels` frees it."""
        return self.crop(0, 0, self.height, self.width)

    def crop(self, top: int, left: int, height: int, width: int) -> Tensor:
        """A new tensor with that part of `pixels`, which is not built for this."""
        import torch

        return torch.from_numpy(
            colour.to_rgb(self._upright[top : top + height, left : left + width])
        )[None]

    def image(self, top: int, left: int, height: int, width: int) -> Image.Image:
        """That part as 8-bit RGB, without the memory of going through `crop`."""
        samples = stored(self._upright[top : top + height, left : left + width], self._orientation)
        image = Image.new("RGB", samples.shape[1::-1])
        for rows in bands(samples):
            image.paste(Raster(colour.to_8_bits(samples[rows])).to_pil(), (0, rows.start))
        # Pillow turns a picture several times as fast as NumPy copies a turned view.
        image.getexif()[Tag.Orientation] = self._orientation
        ImageOps.exif_transpose(image, in_place=True)
        return image

    def encode(self, pixels: Tensor | Sequence[Patch]) -> bytes:
        """The output file, with all of the pixels replaced, or with patches laid on in order."""
        samples = self._raster.colour.copy()
        view = upright(samples, self._orientation)
        for top, left, part in pixels if isinstance(pixels, Sequence) else [(0, 0, pixels)]:
            rgb = part.detach()[0].cpu().numpy()
            colour.put_rgb(view[top : top + rgb.shape[1], left : left + rgb.shape[2]], rgb)
        try:
            data: bytes = codec(self.format).write(replace(self._raster, colour=samples))
        except (OSError, ValueError, RuntimeError) as error:
            reason = f"cannot be written as {self.format.upper()}: {_line(error)}"
            raise PhotoError("unsupported", reason) from error
        return data

    def compress(self, pixels: Tensor, top: int = 0, left: int = 0) -> Tensor:
        """A patch, [1,3,h,w], as it would come back from the output file. Not differentiable.

        For JPEG this uses the file's own tables and block grid, so it is exact but for colour
        that bleeds in from the blocks around the patch.
        """
        import torch

        rgb = pixels.detach()[0].cpu().numpy()
        height, width = rgb.shape[1:]
        rows = self._whole_blocks(top, height, self.height, self._orientation in (3, 4, 7, 8))
        columns = self._whole_blocks(left, width, self.width, self._orientation in (2, 3, 6, 7))
        top, left = top - rows.start, left - columns.start
        inner = np.s_[top : top + height, left : left + width]
        region = self._upright[rows, columns].copy()
        colour.put_rgb(region[inner], rgb)
        if not self.lossless:
            options = (
                jpeg.lossy_options(self._raster) if self.format == "jpeg" else _LIKE_OTHER_CODECS
            )
            image = Raster(colour.to_8_bits(stored(region, self._orientation))).to_pil()
            decoded = recompressed(image, "JPEG", **options)
            region = upright(np.atleast_3d(np.asarray(decoded)), self._orientation)
        return torch.from_numpy(colour.to_rgb(region[inner]))[None].to(pixels.device)

    @staticmethod
    def _whole_blocks(start: int, length: int, size: int, from_end: bool) -> slice:
        """A range widened to the block grid, which starts where the stored picture does."""
        origin = size if from_end else 0
        stop = start + length
        start -= (start - origin) % _JPEG_BLOCK
        return slice(max(start, 0), min(stop + (origin - stop) % _JPEG_BLOCK, size))


def read_photo(source: Source, *, format: str | None = None, keep_gps: bool = False) -> Photo:
    """Decode a file by its content, to be written in its own format or in `format`."""
    if format is not None:
        _checked(format)
    with _opened(source) as (file, own, _):
        raster = codec(own).read(file, keep_gps)
    if format in (None, own):
        return Photo(raster, own)
    assert format is not None
    return Photo(colour.convert(raster, format), format)


def decode_pixels(data: bytes) -> Tensor:
    return read_photo(data).pixels


def count_pixels(source: Source) -> int:
    """From the header alone."""
    with _opened(source) as (_, _, header):
        return header.width * header.height


@contextmanager
def _opened(source: Source) -> Iterator[tuple[BinaryIO, str, Header]]:
    """The file, its format and its checked header. A failure to decode it becomes a PhotoError."""
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    except OSError as error:
        raise PhotoError("unreadable", error.strerror or str(error)) from error
    with file:
        format = identify(file.read(HEAD_BYTES))
        measure = codec(format).measure
        try:
            file.seek(0)
            header = measure(file)
            header.check()
            file.seek(0)
            yield file, format, header
        except (PhotoError, MemoryError):
            raise
        except Exception as error:  # decoders raise nearly every type on damaged data
            raise PhotoError("unreadable", f"damaged {format.upper()}: {_line(error)}") from error


def _line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _checked(format: str) -> str:
    if format not in CONVERSIONS:
        raise SetupError(f"format must be one of {', '.join(CONVERSIONS)}, not {format!r}")
    return format
