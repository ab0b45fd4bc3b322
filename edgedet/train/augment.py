"""Random crops and colour changes."""

from __future__ import annotations

import cv2
import numpy as np

from edgedet.boxes import areas
from edgedet.runtime.letterbox import FILL

_LEAST_VISIBLE = 0.25
_LEAST_SIDE = 2
# Crops overhang a little, or a photo's edges would hardly ever be seen.
_OVERHANG = 0.25
_LUMA = np.array([0.114, 0.587, 0.299])


def random_crop(
    image: np.ndarray, xyxy: np.ndarray, side: int, zoom: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A flipped, transposed and slightly stretched square: its pixels, its boxes, their rows."""
    zooms = zoom * np.exp(random.uniform(-0.12, 0.12) * np.array([1, -1]))
    window = side / zooms
    slack = np.array(image.shape[1::-1]) - window
    if len(xyxy) and _is_sparse(image, xyxy, window) and random.random() < 0.7:
        box = xyxy[random.integers(len(xyxy))]
        corner = (box[:2] + box[2:]) / 2 - window * random.uniform(0.1, 0.9, 2)
    else:
        low, high = np.minimum(slack, 0), np.maximum(slack, 0)
        corner = random.uniform(low - _OVERHANG * window, high + _OVERHANG * window)
    corner = corner.clip(np.minimum(slack, 0), np.maximum(slack, 0))

    orientation = np.diag(random.choice([-1, 1], 2))[random.permutation(2)]
    linear = orientation * zooms
    shift = side / 2 - linear @ (corner + window / 2)
    # OpenCV puts pixel centres on whole numbers; boxes put pixel edges there.
    matrix = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
    pixels = cv2.warpAffine(image, matrix, (side, side), borderValue=(FILL,) * 3)

    corners = xyxy.reshape(-1, 2, 2) @ linear.T + shift
    moved = np.hstack([corners.min(1), corners.max(1)])
    clipped = moved.clip(0, side)
    visible = areas(clipped) >= _LEAST_VISIBLE * np.minimum(areas(moved), side**2)
    rows = np.flatnonzero(visible & (clipped[:, 2:] - clipped[:, :2] >= _LEAST_SIDE).all(1))
    return pixels, clipped[rows], rows


def _is_sparse(image: np.ndarray, xyxy: np.ndarray, window: np.ndarray) -> bool:
    """Whether a crop placed at random would usually be empty."""
    return bool(len(xyxy) * window.prod() < image.shape[0] * image.shape[1])


def change_colour(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Saturation, channel mixing, gain, gamma and blur, as other days and cameras would."""
    saturation = 1 + strength * random.uniform(-1, 0.6)
    mixing = saturation * np.eye(3) + (1 - saturation) * _LUMA
    cast = random.normal(0, 0.15 * strength, (3, 3))
    mixing = mixing + cast - 0.7 * cast.mean(1, keepdims=True)
    mixing *= random.uniform(0.6, 1.3)
    pixels = cv2.transform(pixels, np.column_stack([mixing, np.full(3, random.uniform(-12, 12))]))
    gamma = np.exp(random.uniform(-0.3, 0.3))
    pixels = cv2.LUT(pixels, (255 * np.linspace(0, 1, 256) ** gamma).round().astype(np.uint8))
    if random.random() < 0.15:
        pixels = cv2.GaussianBlur(pixels, (5, 5), random.uniform(0.4, 1.3))
    return pixels
