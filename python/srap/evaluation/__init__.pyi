from .experiment import Experiment, Sweep
from .methods import Folder, Method, Recipe, Trained
from .results import Results
from .run import evaluate
from .swappers import SimSwap, Swapper, load_swapper

__all__ = [
    "Experiment",
    "Folder",
    "Method",
    "Recipe",
    "Results",
    "SimSwap",
    "Swapper",
    "Sweep",
    "Trained",
    "evaluate",
    "load_swapper",
]
