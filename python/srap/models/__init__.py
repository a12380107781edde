"""Detectors and identity encoders: from a folder, from a named set, or the caller's own."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `srap --help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
