"""The LSM-YOLO paper's Small Object Detection Score (equations 23 to 29)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edgedet.metrics.matching import Matches, Verdicts
from edgedet.metrics.scores import accuracy, hits_and_reports

# Tiny, small, medium and large, by the square root of the area in photo pixels.
_SIZE_EDGES = (0, 32, 64, 96, np.inf)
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


def small_object_score(matches: Matches, verdicts: Verdicts, confidence: float) -> SmallObjectScore:
    """Recall and false detections are taken at `confidence`. A size with no object is left out."""
    by_size, weights = [], []
    for low, high, weight in zip(_SIZE_EDGES, _SIZE_EDGES[1:], _SIZE_WEIGHTS):
        judged = matches.judge(low**2, np.nextafter(high**2, 0))
        if judged.wanted.any():
            found = accuracy(matches, judged, confidence)
            by_size.append((found.map50, found.recall))
            weights.append(weight)
    ssap, sorms = np.average(by_size, 0, weights)

    hits, reported = (counts[:, 0] for counts in hits_and_reports(matches, verdicts, confidence))
    dense = np.argsort(-matches.objects_in, kind="stable")[: math.ceil(_DENSE_SHARE * len(hits))]
    dsfpr = ((reported - hits) / np.maximum(reported, 1))[dense].mean()
    return SmallObjectScore(float(ssap), float(dsfpr), float(sorms))
