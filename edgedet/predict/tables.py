"""Results as JSON and CSV."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

from edgedet.runtime.detections import Detections
from edgedet.tables import as_csv


@dataclass(frozen=True)
class Outcome:
    """What came of one image: its detections, or why there are none to report."""

    path: Path
    found: Detections | None = None
    size: tuple[int, int] | None = None
    error: str | None = None


def as_json(outcomes: Sequence[Outcome]) -> str:
    """A list with a line for each image. A failed image has null for its count, never 0."""
    return "[\n" + ",\n".join(json.dumps(_record(outcome)) for outcome in outcomes) + "\n]\n"


def boxes_csv(outcomes: Sequence[Outcome]) -> str:
    rows = (
        (outcome.path, name, class_id, confidence, *xyxy)
        for outcome in outcomes
        if outcome.found is not None
        for name, class_id, confidence, xyxy in _boxes(outcome.found)
    )
    return as_csv(("image", "class_name", "class_id", "confidence", "x1", "y1", "x2", "y2"), rows)


def counts_csv(outcomes: Sequence[Outcome]) -> str:
    rows = (
        (
            outcome.path,
            "" if outcome.found is None else len(outcome.found),
            outcome.error or "",
        )
        for outcome in outcomes
    )
    return as_csv(("image", "count", "error"), rows)


def _record(outcome: Outcome) -> dict[str, Any]:
    found = outcome.found
    if found is None or outcome.size is None:
        return {
            "image": str(outcome.path),
            "error": outcome.error,
            "count": None,
            "detections": None,
        }
    return {
        "image": str(outcome.path),
        "width": outcome.size[0],
        "height": outcome.size[1],
        "backend": found.backend,
        "tiles": found.tiles,
        "capped": found.capped,
        "count": len(found),
        "detections": [
            {"class_name": name, "class_id": class_id, "confidence": confidence, "xyxy": xyxy}
            for name, class_id, confidence, xyxy in _boxes(found)
        ],
    }


def _boxes(found: Detections) -> Iterator[tuple[str, int, float, list[float]]]:
    return zip(
        found.class_name.tolist(),
        found.class_id.tolist(),
        found.confidence.astype(float).round(4).tolist(),
        found.xyxy.astype(float).round(2).tolist(),
    )
