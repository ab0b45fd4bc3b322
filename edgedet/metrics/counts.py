"""How well detections count the objects in each photo."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from edgedet.data.dataset import Photo
from edgedet.metrics.matching import Matches
from edgedet.runtime.detections import Detections

_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100


def counts_at(matches: Matches, confidence: float) -> np.ndarray:
    reported = matches.confidence >= matches.confidence.dtype.type(confidence)
    return np.bincount(matches.photo[reported], minlength=len(matches.photos))


def best_counting_confidence(photos: Sequence[Photo], results: Sequence[Detections]) -> float:
    """The threshold with the least count error; the middle one where several tie."""
    matches, thresholds = Matches(photos, results), np.arange(5, 91) / 100
    errors = np.array(
        [np.abs(counts_at(matches, each) - matches.objects_in).sum() for each in thresholds]
    )
    best = thresholds[errors == errors.min()]
    return float(best[len(best) // 2])


def count_scores(counted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    """Each score, and under `count_intervals` its 95% interval from resampling the photos."""
    random = np.random.RandomState(0)
    draws = (
        random.randint(len(true), size=(_RESAMPLES_AT_ONCE, len(true)))
        for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE)
    )
    resampled = [_statistics(counted[rows], true[rows]) for rows in draws]
    scores: dict[str, Any] = {"count_intervals": {}}
    for name, value in _statistics(counted, true).items():
        values = np.concatenate([each[name] for each in resampled])
        scores[name] = float(value) if np.isfinite(value) else None
        known = scores[name] is not None and len(true) > 1
        interval = (
            np.percentile(values[np.isfinite(values)], [2.5, 97.5]).tolist() if known else None
        )
        scores["count_intervals"][name] = interval
    return scores


def _statistics(counted: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """Over the last axis. R² is about the line where they agree, so that a bias lowers it."""
    errors = counted - true
    squared = np.square(errors).mean(-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "count_mae": np.abs(errors).mean(-1),
            "count_rmse": np.sqrt(squared),
            "count_bias": errors.sum(-1) / true.sum(-1),
            "count_r2": 1 - squared / true.var(-1),
        }
