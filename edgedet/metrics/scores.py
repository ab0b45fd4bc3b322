"""Average precision, precision and recall: in all, for each class and by size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Sequence

import numpy as np

from edgedet.data.dataset import Photo
from edgedet.errors import EdgedetError
from edgedet.metrics.counts import counts_at
from edgedet.metrics.matching import Matches, Verdicts
from edgedet.runtime.detections import Detections

SCORING_CONFIDENCE = 0.001
"""Detections are gathered down to this confidence to draw the precision-recall curve."""
COCO_SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Accuracy:
    objects: int
    map50: float
    map75: float
    map50_95: float
    precision: float | None
    """Like recall, at an IoU of 0.5 and the given confidence, over all classes' boxes."""
    recall: float


@dataclass(frozen=True)
class Scores(Accuracy):
    images: int
    confidence: float
    count_mae: float


def score(photos: Sequence[Photo], results: Sequence[Detections], confidence: float) -> Scores:
    """COCO's average precision with no cap on detections; classes with no object are left out."""
    matches = Matches(photos, results)
    found = accuracy(matches, matches.judge(), confidence)
    count_mae = float(np.abs(counts_at(matches, confidence) - matches.objects_in).mean())
    return Scores(**vars(found), images=len(photos), confidence=confidence, count_mae=count_mae)


def accuracy(matches: Matches, verdicts: Verdicts, confidence: float) -> Accuracy:
    objects = int(verdicts.wanted.sum())
    if not objects:
        raise EdgedetError(
            f"The photos to score, such as {matches.photos[0].path}, have no boxes of the model's "
            "classes. Give labelled photos that hold some."
        )
    table = np.array(list(by_class(matches, verdicts, coco_area).values()))
    reported = verdicts.counted[:, 0] & (matches.confidence[verdicts.rows] >= confidence)
    hits = verdicts.hit[reported, 0]
    return Accuracy(
        objects=objects,
        map50=float(table[:, 0].mean()),
        map75=float(table[:, 5].mean()),
        map50_95=float(table.mean()),
        precision=float(hits.mean()) if len(hits) else None,
        recall=float(hits.sum() / objects),
    )


def per_class(matches: Matches, verdicts: Verdicts, confidence: float) -> dict[str, Accuracy]:
    rows = {}
    for index in np.unique(matches.true_class_id).tolist():
        own = matches.class_id[verdicts.rows] == index
        alone = Verdicts(*(column[own] for column in verdicts[:3]), matches.true_class_id == index)  # type: ignore[call-arg]
        rows[matches.class_names[index]] = accuracy(matches, alone, confidence)
    return rows


def by_size(matches: Matches, confidence: float) -> dict[str, Accuracy | None]:
    """None for a size with no objects."""
    judged = {name: matches.judge(*limits) for name, limits in COCO_SIZES.items()}
    return {
        name: accuracy(matches, verdicts, confidence) if verdicts.wanted.any() else None
        for name, verdicts in judged.items()
    }


def hits_and_reports(
    matches: Matches, verdicts: Verdicts, confidence: float
) -> tuple[np.ndarray, np.ndarray]:
    """The hits, and the detections that count, for each photo (row) and threshold (column)."""
    reported = matches.confidence[verdicts.rows] >= confidence
    photo, photos = matches.photo[verdicts.rows[reported]], len(matches.photos)
    hits, reports = (
        np.stack([np.bincount(photo, column, photos) for column in table[reported].T], 1)
        for table in (verdicts.hit, verdicts.counted)
    )
    return hits, reports


def by_class(
    matches: Matches, verdicts: Verdicts, measure: Callable[[np.ndarray, int], float]
) -> dict[int, np.ndarray]:
    """For each class that has objects, `measure` of its hits and objects at each threshold."""
    class_id, table = matches.class_id[verdicts.rows], {}
    for index, objects in zip(
        *np.unique(matches.true_class_id[verdicts.wanted], return_counts=True)
    ):
        own = class_id == index
        columns = zip(verdicts.hit[own].T, verdicts.counted[own].T)
        table[int(index)] = np.array([measure(hit[counted], objects) for hit, counted in columns])
    return table


def precision_envelope(hits: np.ndarray) -> np.ndarray:
    """From hits in order of confidence: at each, the best precision at that recall or more."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def coco_area(hits: np.ndarray, objects: int) -> float:
    envelope = precision_envelope(hits)
    recalls = np.arange(1, len(envelope) + 1) / objects
    return np.append(envelope, 0)[np.searchsorted(recalls, _RECALLS)].mean()
