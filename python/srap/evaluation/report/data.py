"""Results for programs and spreadsheets."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from typing import Any

from srap.evaluation.intervals import Estimate
from srap.evaluation.perceptual import NAME as LPIPS
from srap.evaluation.results import Key, Results

VERSION = 1
DIGITS = 6
FORMULA = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that starts with one


def results_json(results: Results) -> str:
    experiment = results.experiment
    settings = {k: v for k, v in vars(experiment).items() if k not in ("methods", "sweeps")}
    document = {
        "version": VERSION,
        "srap": version("srap"),
        "fingerprints": results.fingerprints,
        "settings": settings | {"lpips": LPIPS if experiment.lpips else None},
        "detector": results.detector,
        "swapper": results.swapper and {"name": results.swapper, "encoder": results.twin},
        "thresholds": results.thresholds,
        "groups": results.groups,
        "methods": {name: {"seen": m.seen} | m.about for name, m in results.methods.items()},
        "sweeps": [
            {
                "base": sweep.base.name,
                "setting": sweep.setting,
                "points": [{"value": v, "method": m.name} for v, m in sweep.points().items()],
            }
            for sweep in experiment.sweeps
        ],
        "photos": [{"name": name, "partner": other} for name, other in results.partners.items()],
        "left_out": results.left_out,
        "notes": results.notes,
        "summary": _summary(results),
    }
    return json.dumps(document, indent=1, allow_nan=False, default=str) + "\n"


def summary_csv(results: Results) -> str:
    rows = (row.values() for row in _summary(results))
    return _csv([*Key._fields, "seen", *Estimate._fields], rows)


def photos_csv(results: Results) -> str:
    rows = (
        (photo, *key, round(value, DIGITS))
        for key, values in results.values.items()
        for photo, value in values.items()
    )
    return _csv(["photo", *Key._fields, "value"], rows)


def _summary(results: Results) -> list[dict[str, Any]]:
    return [
        key._asdict()
        | {"seen": results.saw(key.method, key.encoder)}
        | {name: value and round(value, DIGITS) for name, value in estimate._asdict().items()}
        for key, estimate in results.summary.items()
    ]


def _csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(header)
    writer.writerows(map(_as_text, row) for row in rows)
    return file.getvalue()


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA) else cell
