"""Results as JSON and CSV."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from edgedet.runtime.detections import Detections
from edgedet.runtime.stream import StreamResult
from edgedet.tables import as_csv

DEGREE_DECIMALS = 8
"""About a millimetre."""


@dataclass(frozen=True)
class Outcome:
    """What came of one image: its detections, or why there are none to report."""

    path: Path
    found: Detections | None = None
    size: tuple[int, int] | None = None
    error: str | None = None


def as_json(outcomes: Sequence[Outcome]) -> str:
    """A list with a line for each image. A failed image has null for its count, never 0."""
    return "[\n" + ",\n".join(map(json_line, outcomes)) + "\n]\n"


def json_line(outcome: Outcome) -> str:
    return json.dumps(_record(outcome))


def frame_record(result: StreamResult, positions: np.ndarray | None) -> dict[str, Any]:
    """As an image's, with the frame's times, and each box's id and position where they exist."""
    record = {
        "frame": result.number,
        "seconds": None if result.seconds is None else round(result.seconds, 3),
        "captured_at": None if result.captured_at is None else round(result.captured_at, 3),
        "dropped": result.dropped,
        "gap": round(result.gap, 3),
        "counts": result.counts,
        **_found_record(result, result.size),
    }
    if result.tracker_id is not None:
        for box, tracker_id in zip(record["detections"], result.tracker_id.tolist()):
            box["tracker_id"] = tracker_id
    if positions is not None:
        for box, place in zip(record["detections"], positions.round(DEGREE_DECIMALS).tolist()):
            box["longitude"], box["latitude"] = (None, None) if math.isnan(place[0]) else place
    return record


def boxes_csv(outcomes: Sequence[Outcome]) -> str:
    """Text is escaped once an image, since doing so for every cell takes as long as detecting."""
    lines = [as_csv(("image", "class_name", "class_id", "confidence", "x1", "y1", "x2", "y2"), [])]
    for outcome in outcomes:
        starts: dict[str, str] = {}
        for name, class_id, confidence, xyxy in _boxes(outcome.found) if outcome.found else ():
            if name not in starts:
                starts[name] = as_csv((str(outcome.path), name), []).rstrip("\r\n")
            lines.append(
                "{},{},{},{},{},{},{}\r\n".format(starts[name], class_id, confidence, *xyxy)
            )
    return "".join(lines)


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
    return {"image": str(outcome.path), **_found_record(found, outcome.size)}


def _found_record(found: Detections, size: tuple[int, int]) -> dict[str, Any]:
    return {
        "width": size[0],
        "height": size[1],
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
