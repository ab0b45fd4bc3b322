"""Geometry of boxes given as rows of left, top, right, bottom."""

from __future__ import annotations

from typing import Iterator

import numpy as np

_BLOCK = 256


def areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, broadcast over the leading axes."""
    width = np.minimum(first[..., 2], second[..., 2])
    width -= np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3])
    height -= np.maximum(first[..., 1], second[..., 1])
    shared = np.maximum(width, 0, out=width)
    shared *= np.maximum(height, 0, out=height)
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-9)


def neighbourhoods(
    first: np.ndarray, second: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Indices of compact blocks of `first`, each with those of `second` that may touch it.

    Comparing block by block keeps crowded scenes far from quadratic time and memory.
    """
    pending = [(np.arange(len(first)), np.arange(len(second)))] if len(first) else []
    while pending:
        rows, columns = pending.pop()
        block, near = first[rows], second[columns]
        low, high = block[:, :2].min(0), block[:, 2:].max(0)
        columns = columns[((near[:, :2] <= high) & (near[:, 2:] >= low)).all(1)]
        if len(rows) <= _BLOCK:
            yield rows, columns
        else:
            along_longer_side = rows[np.argsort(block[:, np.argmax(high - low)])]
            pending += [(half, columns) for half in np.array_split(along_longer_side, 2)]


def overlapping_pairs(
    first: np.ndarray, second: np.ndarray, least_iou: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every pair with at least `least_iou` (above 0): index in each array, and the IoU."""
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
    for rows, columns in neighbourhoods(first, second):
        overlaps = iou(first[rows, None], second[columns])
        row, column = np.nonzero(overlaps >= least_iou)
        found.append((rows[row], columns[column], overlaps[row, column]))
    in_first, in_second, overlaps = map(np.concatenate, zip(*found))
    return in_first, in_second, overlaps
