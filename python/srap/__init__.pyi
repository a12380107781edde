from .errors import PhotoError, SetupError
from .protection.presets import PRESETS, Preset
from .protection.protector import Protector
from .protection.result import Result

__all__ = ["PRESETS", "PhotoError", "Preset", "Protector", "Result", "SetupError"]
