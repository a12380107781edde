from .detector import Detector
from .encoder import Encoder
from .loading import ModelSet, load_detector, load_models
from .sets import fingerprint
from .vae import load_vae

__all__ = [
    "Detector",
    "Encoder",
    "ModelSet",
    "fingerprint",
    "load_detector",
    "load_models",
    "load_vae",
]
