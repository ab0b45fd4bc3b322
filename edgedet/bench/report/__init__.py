"""A benchmark as a file, of the kind that its suffix names."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable

from edgedet.bench.outcome import Outcome
from edgedet.errors import EdgedetError, needs_extra
from edgedet.tables import as_csv


def writer_for(path: Path) -> Callable[[Outcome], str]:
    """Asked before the benchmark, so that a slip does not cost a long run."""
    kind = path.suffix.lower()
    if path.is_dir() or kind not in (".html", ".json", ".csv"):
        raise EdgedetError(
            f"{path} cannot be a report. Give a file ending in .html, .json or .csv."
        )
    if kind == ".html":
        with needs_extra("report", "An HTML report"):
            from edgedet.bench.report.page import as_html
        return as_html
    return _as_csv if kind == ".csv" else _as_json


def _as_json(outcome: Outcome) -> str:
    return json.dumps(outcome.rows, indent=2, allow_nan=False) + "\n"


def _as_csv(outcome: Outcome) -> str:
    """A row for each model or, in a soak, each spell, whose figures are `soak.fps` and so on."""
    rows = [
        _flat({**row, "soak": moment}) for row in outcome.rows for moment in row.get("soak") or [{}]
    ]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return as_csv(header, ([row.get(key) for key in header] for row in rows))


def _flat(row: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = "; ".join(map(str, value)) if isinstance(value, list) else value
    return flat
