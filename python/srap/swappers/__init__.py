"""Face swappers, to measure protection against. They make aligned crops, and never a photo."""

from srap.swappers.base import Swapper
from srap.swappers.graph import OnnxSwapper
from srap.swappers.loading import load_swapper
from srap.swappers.simswap import SimSwap

__all__ = ["OnnxSwapper", "SimSwap", "Swapper", "load_swapper"]
