"""The LSM-YOLO paper's Small Object Detection Score (equations 23 to 29)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from edgedet.boxes import areas
from edgedet.data.dataset import Photo
from edgedet.metrics.matching import match, match_wanted
from edgedet.metrics.scores import average_precisions
from edgedet.runtime.detections import Detections

# Tiny, small, medium and large, by the square root of the area in photo pixels.
_SIZE_EDGES = (32, 64, 96)
_SIZE_WEIGHTS = (0.4, 0.3, 0.2, 0.1)
_DENSE_SHARE = 0.3


@dataclass(frozen=True)
class SmallObjectScore:
    ssap: float
    """AP50, weighted towards small sizes."""
    dsfpr: float
    """The share of false detections in the most crowded photos."""
    sorms: float
    """Recall, weighted towards small sizes."""

    @property
    def sods(self) -> float:
        return (self.ssap + 1 - self.dsfpr + self.sorms) / 3


def small_object_score(
    photos: Sequence[Photo], results: Sequence[Detections], confidence: float
) -> SmallObjectScore:
    """Recall and false detections are taken at `confidence`. A size with no object is left out."""
    present = np.unique(np.concatenate([_size_bins(photo.xyxy) for photo in photos]))
    by_size = [_ap_and_recall(photos, results, size, confidence) for size in present]
    ssap, sorms = np.average(by_size, 0, np.take(_SIZE_WEIGHTS, present))

    by_count = sorted(zip(photos, results), key=lambda pair: -len(pair[0].xyxy))
    false_shares = []
    for photo, found in by_count[: math.ceil(_DENSE_SHARE * len(photos))]:
        hits = match(found[found.confidence >= confidence], photo.xyxy, photo.class_id)[:, 0]
        false_shares.append((~hits).sum() / max(1, len(hits)))
    return SmallObjectScore(float(ssap), float(np.mean(false_shares)), float(sorms))


def _size_bins(xyxy: np.ndarray) -> np.ndarray:
    return np.digitize(areas(xyxy), np.square(_SIZE_EDGES))


def _ap_and_recall(
    photos: Sequence[Photo], results: Sequence[Detections], size: int, confidence: float
) -> tuple[float, float]:
    """As in COCO, detections of objects of other sizes count neither for nor against."""
    rows = []
    for photo, found in zip(photos, results):
        wanted = _size_bins(photo.xyxy) == size
        hit, other = (x[:, 0] for x in match_wanted(found, photo.xyxy, photo.class_id, wanted))
        counts = hit | (~other & (_size_bins(found.xyxy) == size))
        rows.append(
            (hit[counts], found.confidence[counts], found.class_id[counts], photo.class_id[wanted])
        )
    hits, confidences, class_id, true_class_id = map(np.concatenate, zip(*rows))
    precisions = average_precisions(hits[:, None], confidences, class_id, true_class_id)
    recall = hits[confidences >= confidence].sum() / len(true_class_id)
    return float(np.mean(list(precisions.values()))), float(recall)
