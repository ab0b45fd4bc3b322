"""Explanations drawn over their photo, side by side."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from edgedet.explain.heat import Explanation
from edgedet.predict.drawing import drawable

_PANEL_SIDES = (768, 2048)
_TITLE_HEIGHT = 36


def draw_panels(image: np.ndarray, explanations: Sequence[tuple[str, Explanation]]) -> np.ndarray:
    """A heat map for each model, then the sampling points of those that have some."""
    zoom = np.clip(max(image.shape), *_PANEL_SIDES) / max(image.shape)
    size = [max(1, round(side * zoom)) for side in image.shape[1::-1]]
    photo = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    panels = [_titled(_heat(photo, found.heat), name) for name, found in explanations]
    panels += [
        _titled(_points(photo, found, zoom), f"{name}: sampling points")
        for name, found in explanations
        if len(found.points)
    ]
    return np.hstack(panels)


def _heat(photo: np.ndarray, heat: np.ndarray) -> np.ndarray:
    # The root keeps faint objects visible beside the strongest.
    heat = np.sqrt(cv2.resize(heat, photo.shape[1::-1]))
    colours = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO)
    opacity = np.minimum(0.25 + heat, 0.7)
    return cv2.blendLinear(colours, photo, opacity, 1 - opacity)


def _points(photo: np.ndarray, found: Explanation, zoom: float) -> np.ndarray:
    """A line runs from each cell to its samples, which are redder the more they count."""
    canvas = cv2.convertScaleAbs(photo, alpha=0.7)
    for centre, samples in zip((found.centres * zoom).round().astype(int).tolist(), found.points):
        places = (samples[:, :2] * zoom).round().clip(-1e4, 1e4).astype(int).tolist()
        for place in places:
            cv2.line(canvas, centre, place, (220, 220, 220), 1, cv2.LINE_AA)
        for place, mask in zip(places, samples[:, 2].tolist()):
            cv2.circle(canvas, place, 3, (0, 255 * (1 - mask), 255), cv2.FILLED, cv2.LINE_AA)
    return canvas


def _titled(panel: np.ndarray, title: str) -> np.ndarray:
    panel = cv2.copyMakeBorder(panel, _TITLE_HEIGHT, 0, 2, 2, cv2.BORDER_CONSTANT)
    origin, font = (10, _TITLE_HEIGHT - 11), cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(panel, drawable(title), origin, font, 0.7, (255,) * 3, 1, cv2.LINE_AA)
