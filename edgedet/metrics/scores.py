"""Average precision and count error over a set of photos."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import numpy as np

from edgedet.data.dataset import Photo
from edgedet.errors import EdgedetError
from edgedet.metrics.matching import match
from edgedet.runtime.detections import Detections

SCORING_CONFIDENCE = 0.001
"""Detections are gathered down to this confidence to draw the precision-recall curve."""
_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Scores:
    images: int
    objects: int
    map50: float
    map50_95: float
    confidence: float
    """The threshold at which precision, recall and the counts are taken."""
    precision: float | None
    recall: float
    count_mae: float
    count_bias: float
    """Surplus of detections over objects, as a share of the objects."""
    per_class: dict[str, dict[str, float]]


def score(photos: Sequence[Photo], results: Sequence[Detections], confidence: float) -> Scores:
    """COCO's average precision with no cap on detections; classes with no object are left out."""
    true_class_id = np.concatenate([photo.class_id for photo in photos])
    if not len(true_class_id):
        raise EdgedetError(
            f"The photos to score, such as {photos[0].path}, have no boxes of the model's classes. "
            "Give labelled photos that hold some."
        )
    hits = np.concatenate(
        [match(found, photo.xyxy, photo.class_id) for photo, found in zip(photos, results)]
    )
    confidences = np.concatenate([found.confidence for found in results])
    class_id = np.concatenate([found.class_id for found in results])
    precisions = average_precisions(hits, confidences, class_id, true_class_id)
    table = np.array(list(precisions.values()))
    counted = hits[confidences >= confidence, 0]
    count_errors = _count_errors(photos, results, np.array([confidence]))
    return Scores(
        images=len(photos),
        objects=len(true_class_id),
        map50=float(table[:, 0].mean()),
        map50_95=float(table.mean()),
        confidence=confidence,
        precision=float(counted.mean()) if len(counted) else None,
        recall=float(counted.sum() / len(true_class_id)),
        count_mae=float(np.abs(count_errors).mean()),
        count_bias=float(count_errors.sum() / len(true_class_id)),
        per_class={
            results[0].class_names[index]: {"ap50": float(row[0]), "ap50_95": float(row.mean())}
            for index, row in precisions.items()
        },
    )


def best_counting_confidence(photos: Sequence[Photo], results: Sequence[Detections]) -> float:
    """The threshold with the least count error; the middle one where several tie."""
    thresholds = np.arange(5, 91) / 100
    errors = np.abs(_count_errors(photos, results, thresholds)).sum(0)
    best = thresholds[errors == errors.min()]
    return float(best[len(best) // 2])


def _count_errors(
    photos: Sequence[Photo], results: Sequence[Detections], thresholds: np.ndarray
) -> np.ndarray:
    """Detections less objects, for each photo (row) and threshold (column)."""
    return np.array(
        [
            (found.confidence[:, None] >= thresholds.astype(found.confidence.dtype)).sum(0)
            - len(photo.xyxy)
            for photo, found in zip(photos, results)
        ]
    )


def average_precisions(
    hits: np.ndarray, confidences: np.ndarray, class_id: np.ndarray, true_class_id: np.ndarray
) -> dict[int, np.ndarray]:
    """For each class that has objects, the average precision of each column of `hits`."""
    order = np.argsort(-confidences, kind="stable")
    hits, class_id = hits[order], class_id[order]
    return {
        int(index): np.array([_area(column, objects) for column in hits[class_id == index].T])
        for index, objects in zip(*np.unique(true_class_id, return_counts=True))
    }


def _area(hits: np.ndarray, objects: int) -> float:
    """Under the precision-recall curve's envelope, from hits in order of confidence."""
    ranks = np.flatnonzero(hits) + 1
    found = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(found / objects, _RECALLS)].mean()
