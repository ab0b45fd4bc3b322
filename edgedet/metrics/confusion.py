"""Which classes are taken for which."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgedet.boxes import overlapping_pairs
from edgedet.data.dataset import Photo
from edgedet.metrics.matching import outside_ignored
from edgedet.runtime.detections import Detections


def confusion_matrix(
    photos: Sequence[Photo], results: Sequence[Detections], confidence: float
) -> np.ndarray:
    """Counts by labelled class (row) and detected class (column); the last of each is background.

    Boxes pair up at an IoU of 0.5: those of one class first, then those that overlap most.
    """
    background = len(results[0].class_names)
    counts = np.zeros((background + 1, background + 1), int)
    for photo, found in zip(photos, results):
        found = outside_ignored(photo, found[found.confidence >= confidence])
        detection, truth, overlap = overlapping_pairs(found.xyxy, photo.xyxy, 0.5)
        order = np.lexsort((-overlap, found.class_id[detection] != photo.class_id[truth]))
        detected_as, unused = np.full(len(photo.xyxy), background), np.ones(len(found), bool)
        for row, column in zip(detection[order].tolist(), truth[order].tolist()):
            if unused[row] and detected_as[column] == background:
                unused[row], detected_as[column] = False, found.class_id[row]
        np.add.at(counts, (photo.class_id, detected_as), 1)
        np.add.at(counts[background], found.class_id[unused], 1)
    return counts
