"""A pose from what a drone recorded and what the user adds. Nothing is filled in by guess."""

from __future__ import annotations

import math
from typing import Any, Mapping

from edgedet.errors import EdgedetError, check_choice
from edgedet.field.pose import Pose

_NEEDED = {
    "latitude": "GPS position",
    "longitude": "GPS position",
    "height": "height above take-off",
    "yaw": "gimbal yaw",
    "pitch": "gimbal pitch",
    "field_of_view": "field of view",
}


def complete_pose(
    source: str, recorded: Mapping[str, Any], given: Mapping[str, float | None], remedy: str
) -> Pose:
    """What is `given` overrides what is `recorded`. In `remedy`, {} stands for what is missing."""
    for name in given:
        check_choice("part of a pose called", name, [*_NEEDED, "roll"])
    values: dict[str, Any] = {
        name: value
        for part in (recorded, given)
        for name, value in part.items()
        if value is not None
    }
    missing = [name for name in _NEEDED if name not in values]
    if missing:
        lacking = ", ".join(dict.fromkeys(_NEEDED[name] for name in missing))
        raise EdgedetError(f"{source} has no {lacking}. {remedy.format(', '.join(missing))}")
    try:
        return Pose(**values)
    except EdgedetError as error:
        raise EdgedetError(f"{source}: {error}") from error


def number(value: Any) -> float | None:
    """None unless it is a finite number."""
    try:
        return float(value) if math.isfinite(float(value)) else None
    except (TypeError, ValueError, ZeroDivisionError):
        return None


def position(latitude: float | None, longitude: float | None) -> dict[str, float]:
    """Empty without a fix, for which DJI writes zeros."""
    if latitude is None or longitude is None or not (latitude or longitude):
        return {}
    in_range = abs(latitude) <= 90 and abs(longitude) <= 180
    return {"latitude": latitude, "longitude": longitude} if in_range else {}
