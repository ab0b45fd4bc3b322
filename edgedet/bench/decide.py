"""Judging rows: against limits, against a saved baseline, and against each other."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Dict, Mapping, Sequence

from edgedet.errors import EdgedetError
from edgedet.files import read_text

Row = Dict[str, Any]

_IDENTITY = ("model", "size", "precision", "backend", "device", "frame_size", "paced_fps")
_HIGHER_IS_BETTER = ("fps", "map50", "map50_95")
_COMPARED = ("fps", "latency_ms", "joules_per_frame", "map50_95")
_MAP_SLACK = 0.005
_NUMBERS = ("fps", "latency_ms", "watts", "joules_per_frame", "map50", "map50_95", "count_mae")


def label(row: Row) -> str:
    mode = f", {row['power_mode']}" if row.get("power_mode") else ""
    return f"{row['model']} {row['size']} {row['precision']}{mode}"


@dataclass(frozen=True)
class Limits:
    bounds: Mapping[str, float]
    """By row key: the least for FPS and mAP, the most for the rest."""

    def faults(self, row: Row) -> list[str]:
        """What was not measured cannot pass."""
        faults = []
        for key, bound in self.bounds.items():
            value, higher = (
                _sustained_fps(row) if key == "fps" else row.get(key),
                key in _HIGHER_IS_BETTER,
            )
            if value is None:
                faults.append(f"{key} was not measured")
            elif value < bound if higher else value > bound:
                faults.append(f"{key} is {value:.4g}, {'under' if higher else 'over'} {bound:g}")
        return faults


def _sustained_fps(row: Row) -> float:
    """A soak's slowest spell. A pace that was kept counts in full, despite the clock's jitter."""
    fps = min(moment["fps"] for moment in row["soak"]) if row.get("soak") else row["fps"]
    pace = row.get("paced_fps")
    return pace if pace and fps >= 0.99 * pace else fps


def read_rows(path: Path) -> list[Row]:
    try:
        rows = json.loads(read_text(path))
        valid = all(
            row.keys() >= {*_IDENTITY, *_NUMBERS}
            and all(row[key] is None or 0 <= row[key] < float("inf") for key in _NUMBERS)
            and row["fps"] > 0 < row["latency_ms"]
            for row in rows
        )
    except (AttributeError, TypeError, ValueError):
        valid = False
    if not valid or not rows:
        raise EdgedetError(
            f"{path} does not hold benchmark rows. Save some with: edgedet bench --report FILE.json"
        )
    return rows


def regressions(row: Row, baseline: Sequence[Row], slack: float) -> list[str]:
    """`slack` is the share by which speed and energy may worsen; mAP may fall half a point."""
    matches = [saved for saved in baseline if all(saved[key] == row[key] for key in _IDENTITY)]
    if not matches:
        return [f"the baseline has no row with the same {', '.join(_IDENTITY)}"]
    saved, bounds = matches[0], {}
    for key in (key for key in _COMPARED if saved[key] is not None):
        if key == "map50_95":
            bounds[key] = saved[key] - _MAP_SLACK
        else:
            bounds[key] = (
                _sustained_fps(saved) * (1 - slack) if key == "fps" else saved[key] * (1 + slack)
            )
    return [f"{fault}, which the baseline allows" for fault in Limits(bounds).faults(row)]


def mark_fronts(rows: Sequence[Row]) -> None:
    """A row is on a front when no other is as accurate and as cheap, and better at one."""
    for name, cost in (("latency_front", "latency_ms"), ("energy_front", "joules_per_frame")):
        points = [
            (row[cost], -row["map50_95"])
            for row in rows
            if None not in (row[cost], row["map50_95"])
        ]
        for row in rows:
            row[name] = None
            if None not in (row[cost], row["map50_95"]):
                own = row[cost], -row["map50_95"]
                row[name] = not any(p != own and p[0] <= own[0] and p[1] <= own[1] for p in points)


def pick(rows: Sequence[Row], limits: Limits) -> Row | None:
    """The most accurate within the limits; of equals, the quickest."""
    fitting = [row for row in rows if row["map50_95"] is not None and not limits.faults(row)]
    return max(fitting, key=lambda row: (row["map50_95"], -row["latency_ms"]), default=None)
