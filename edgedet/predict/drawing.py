"""Boxes drawn on a photo."""

from __future__ import annotations

import unicodedata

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
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(image: np.ndarray, found: Detections) -> np.ndarray:
    """A copy with a colour for each class and a legend of counts; labels would hide small boxes."""
    canvas = np.array(image, order="C")
    weight = max(1, round(max(canvas.shape) / 700))
    for box, class_id in zip(found.xyxy.round().astype(int).tolist(), found.class_id):
        cv2.rectangle(canvas, box[:2], box[2:], _COLOURS[class_id % len(_COLOURS)], min(weight, 3))

    top, margin = 0, 5 * weight
    for class_id, count in zip(*np.unique(found.class_id, return_counts=True)):
        text = f"{drawable(found.class_names[class_id]) or f'class {class_id}'}: {count}"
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
