"""Pairing detections with true boxes, as COCO does."""

from __future__ import annotations

import numpy as np

from edgedet.boxes import overlapping_pairs
from edgedet.runtime.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


def match(found: Detections, true_xyxy: np.ndarray, true_class_id: np.ndarray) -> np.ndarray:
    """Whether each detection (row) is a hit at each IoU threshold (column)."""
    return match_wanted(found, true_xyxy, true_class_id, np.ones(len(true_xyxy), bool))[0]


def match_wanted(
    found: Detections, true_xyxy: np.ndarray, true_class_id: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `match`, with the hits on `wanted` true boxes apart from those on the others.

    In order of confidence, each detection takes the free true box of its class that it overlaps
    most, and an unwanted one only when no wanted one will do.
    """
    detection, truth, overlap = overlapping_pairs(
        found.xyxy.astype(np.float64), true_xyxy.astype(np.float64), IOU_THRESHOLDS[0]
    )
    order = np.lexsort((-truth, -overlap, ~wanted[truth], detection, -found.confidence[detection]))
    order = order[found.class_id[detection[order]] == true_class_id[truth[order]]]
    detection, truth = detection[order], truth[order]
    # A bit for each threshold lets one walk over the pairs settle all ten.
    reached = (1 << np.searchsorted(IOU_THRESHOLDS, overlap[order], side="right")) - 1
    placed, taken, won = [0] * len(found), [0] * len(true_xyxy), []
    for row, column, bits in zip(detection.tolist(), truth.tolist(), reached.tolist()):
        free = bits & ~placed[row] & ~taken[column]
        placed[row] |= free
        taken[column] |= free
        won.append(free)
    hits = np.zeros((2, len(found)), int)
    np.add.at(hits, (np.where(wanted[truth], 0, 1), detection), np.array(won, int))
    on_wanted, on_others = (hits[..., None] >> np.arange(len(IOU_THRESHOLDS)) & 1).astype(bool)
    return on_wanted, on_others
