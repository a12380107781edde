"""The swappers, under the names by which researchers import them."""

from srap.swappers import SimSwap, Swapper, load_swapper

__all__ = ["SimSwap", "Swapper", "load_swapper"]
