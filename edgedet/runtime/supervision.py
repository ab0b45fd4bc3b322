"""To and from the `Detections` of Roboflow's supervision, which edgedet does not depend on."""

from __future__ import annotations

import importlib
from typing import Any, Sequence

import numpy as np

from edgedet.errors import EdgedetError
from edgedet.runtime.detections import Detections


def to_supervision(found: Detections) -> Any:
    try:
        supervision = importlib.import_module("supervision")
    except ModuleNotFoundError as error:
        raise EdgedetError(
            f"Converting detections needs '{error.name}', which is not installed. "
            "Run: pip install supervision"
        ) from error
    return supervision.Detections(
        xyxy=found.xyxy.copy(),
        confidence=found.confidence.copy(),
        class_id=found.class_id.copy(),
        tracker_id=None if found.tracker_id is None else found.tracker_id.copy(),
        data={"class_name": found.class_name},
    )


def from_supervision(found: Any, class_names: Sequence[str] | None) -> Detections:
    count = len(found)
    if count and found.confidence is None:
        raise EdgedetError("These detections have no confidence. Set their `confidence` first.")
    class_id = np.zeros(count, np.intp) if found.class_id is None else np.array(found.class_id)
    if class_names is None:
        carried = dict(zip(class_id.tolist(), found.data.get("class_name", ())))
        known = range(class_id.max(initial=-1) + 1)
        class_names = [str(carried.get(number, number)) for number in known]
    unnamed = class_id[(class_id < 0) | (class_id >= len(class_names))]
    if len(unnamed):
        raise EdgedetError(
            f"Class {unnamed[0]} is not among the {len(class_names)} class names. "
            "Give the names of the model that made these detections."
        )
    return Detections(
        np.array(found.xyxy, np.float32),
        np.array(found.confidence if count else [], np.float32),
        class_id.astype(np.intp),
        tuple(class_names),
        tracker_id=None if found.tracker_id is None else np.array(found.tracker_id),
    )
