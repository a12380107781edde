"""Protect the faces in photos, into a folder. Run it again to resume."""

import argparse
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from srap.cli.options import add_device, add_models, at_least, printable
from srap.errors import SetupError
from srap.protection.presets import PRESETS, resolve

if TYPE_CHECKING:
    from srap.batch import Settings, Summary
    from srap.generator.choice import OnePass

_RATE_WINDOW = 600  # seconds; photos finish in batches, which can be a minute apart on a CPU


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a photo, a folder, or - for a list on standard input",
    )
    add(
        "-o", "--out", required=True, metavar="OUT", help="the folder for the photos and the report"
    )
    add("--preset", choices=PRESETS, help="how strong (default: balanced)")
    add("--generator", metavar="FILE", help="protect in one pass, with what `srap train` made")
    add("--refine", action="store_true", help="after the generator, go on with the preset's loop")
    add("--swapper", metavar="S", help="verifies a generator trained with --objective swap")
    add_models(parser)
    add("--format", choices=("png", "jpeg", "webp"), help="convert (default: each keeps its own)")
    add("--keep-gps", action="store_true", help="keep where each photo was taken")
    add("--vae-weight", type=float, metavar="W", help="weight of the paper's VAE loss; 0 is off")
    add(
        "--batch-size",
        type=at_least(1),
        metavar="FACES",
        help="faces optimised at once (default: to fit the device)",
    )
    add("--seed", type=at_least(0), default=0, metavar="N", help="the random seed (default: 0)")
    add_device(parser)
    add("--ray", metavar="ADDRESS", help="run on a Ray cluster; `local` starts one on this machine")


def run(args: argparse.Namespace) -> int:
    from srap.batch import Settings, protect_all
    from srap.batch.inputs import parse_list

    for decoder in ("tifffile", "imagecodecs"):  # their complaints do not say which file it was
        logging.getLogger(decoder).setLevel(logging.CRITICAL)
    settings = Settings(
        resolve(args.preset or "balanced", args.vae_weight),
        models=args.models,
        seed=args.seed,
        format=args.format,
        keep_gps=args.keep_gps,
        device=args.device,
        batch_size=args.batch_size,
        generator=_generator(args),
    )
    named = [path for path in args.inputs if path != "-"]
    listed = parse_list(sys.stdin.buffer.read()) if "-" in args.inputs else []
    start = time.monotonic()
    with _progress_bar() as progress:
        summary = protect_all(
            named, args.out, settings, listed=listed, ray=args.ray, progress=progress
        )
    for line in _describe(summary, settings, args.out, time.monotonic() - start):
        print(printable(line))
    return 0 if summary.all_protected else 1


def _generator(args: argparse.Namespace) -> "OnePass | None":
    from srap.generator.choice import OnePass

    if args.generator is None:
        if args.refine or args.swapper is not None:
            raise SetupError("--refine and --swapper need --generator")
        return None
    if (args.preset or args.vae_weight) and not args.refine:
        raise SetupError("with --generator, --preset and --vae-weight apply only to --refine")
    return OnePass(args.generator, args.swapper, args.refine)


@contextmanager
def _progress_bar() -> Iterator[Callable[["Summary"], None]]:
    if not sys.stderr.isatty():
        yield lambda summary: None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        speed_estimate_period=_RATE_WINDOW,
    )
    start = 0.0

    def show(summary: "Summary") -> None:
        nonlocal start
        done = summary.counts.total()
        if not bar.tasks:  # only now, because a download of models shows a bar of its own
            start = time.monotonic()
            bar.add_task("photos", total=summary.total, completed=done)
            bar.start()
        else:
            rate = (done - summary.resumed) / (time.monotonic() - start)
            bar.update(bar.task_ids[0], completed=done, description=f"photos, {rate:.2f}/s")

    try:
        yield show
    finally:
        bar.stop()


def _describe(summary: "Summary", settings: "Settings", out: str, seconds: float) -> Iterator[str]:
    from srap.batch.folder import WEAK
    from srap.batch.report import REPORT

    for line in summary.examples:
        yield f"{line['status']}: {line['input']}: {line.get('reason')}"
    others = {status: n for status, n in sorted(summary.counts.items()) if status != "protected"}
    if more := sum(others.values()) - len(summary.examples):
        yield f"... and {more} more in the report."
    for folder in summary.unlisted:
        yield f"Could not look into {folder}"
    for name in summary.set_aside:
        yield f"A file that srap did not write was in the way. It is now {Path(out, name)}"
    if summary.passed_over:
        yield f"Files passed over because they are not pictures: {summary.passed_over}."
    if settings.role() == "target":
        yield "This generator protects a photo only as a swap's target. It does not hide identity."
    elif "weak" in others:
        one_pass = settings.generator and not settings.generator.refine
        advice = "--refine" if one_pass else "--preset strong --format png"
        yield f"Weak photos, in {WEAK}/, can still be recognised. Try {advice}."
    counts = "".join(f", {n} {status}" for status, n in others.items())
    resumed = f" ({summary.resumed} from an earlier run)" if summary.resumed else ""
    protected = f"{summary.counts['protected']} of {summary.total} protected"
    yield f"{protected}{counts}{resumed}, in {seconds:.1f} s. Report: {Path(out, REPORT)}"
