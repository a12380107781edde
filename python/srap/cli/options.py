"""Options that several commands share, and safe printing of what users named."""

import argparse
from collections.abc import Callable
from unicodedata import category


def add_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        metavar="NAME_OR_DIR",
        help="a set that `srap models` lists, or a model folder (default: $SRAP_MODELS, else "
        "buffalo_l, which is for non-commercial use only; `open` is for any use)",
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", metavar="D", help="cpu, cuda or cuda:N (default: a GPU if there is one)"
    )


def at_least(lowest: int) -> Callable[[str], int]:
    """An argparse type for whole numbers."""

    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be a whole number, {lowest} or more")
        return int(text)

    return whole_number


def printable(text: str) -> str:
    """With control characters and stray bytes escaped, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() or category(c) == "Zs" else ascii(c)[1:-1] for c in text)
