"""Boxes drawn on a photo."""

from __future__ import annotations

import unicodedata
from typing import Mapping

import cv2
import numpy as np

from edgedet.runtime.detections import Detections

# BGR, chosen to stand out on crops, soil and roads.
_COLOURS = (
    (255, 0, 255),
    (255, 230, 0),
    (0, 140, 255),
    (60, 60, 255),
    (255, 130, 60),
    (0, 255, 255),
    (255, 255, 255),
    (140, 255, 0),
)
_WHITE = (255, 255, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(
    image: np.ndarray, found: Detections, totals: Mapping[str, int] | None = None
) -> np.ndarray:
    """A copy with a colour for each class and a legend of counts; labels would hide small boxes.

    Tracked boxes do get their ids, and the legend the `totals` so far.
    """
    canvas = np.array(image, order="C")
    weight = max(1, round(max(canvas.shape) / 700))
    for box, class_id in zip(found.xyxy.round().astype(int).tolist(), found.class_id):
        cv2.rectangle(canvas, box[:2], box[2:], _COLOURS[class_id % len(_COLOURS)], min(weight, 3))
    if found.tracker_id is not None:
        for (x, y), number in zip(
            found.xyxy[:, :2].astype(int).tolist(), found.tracker_id.tolist()
        ):
            cv2.putText(canvas, str(number), (x, y - 2 * weight), _FONT, 0.4 * weight**0.5, _WHITE)

    top, margin = 0, 5 * weight
    counts = np.bincount(found.class_id, minlength=len(found.class_names)).tolist()
    for class_id, (name, count) in enumerate(zip(found.class_names, counts)):
        total = totals.get(name) if totals else None
        if not (count or total):
            continue
        text = f"{drawable(name) or f'class {class_id}'}: {count}"
        text += "" if total is None else f" in view, {total} counted"
        (width, height), _ = cv2.getTextSize(text, _FONT, 0.6 * weight, weight)
        bottom = top + height + 2 * margin
        canvas[top:bottom, : width + 2 * margin] = 0
        colour = _COLOURS[class_id % len(_COLOURS)]
        origin = margin, bottom - margin
        cv2.putText(canvas, text, origin, _FONT, 0.6 * weight, colour, weight, cv2.LINE_AA)
        top = bottom
    return canvas


def drawable(name: str) -> str:
    """OpenCV's font has ASCII only."""
    return unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().strip()
