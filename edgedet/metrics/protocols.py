"""The scores that VisDrone's and GWHD's own challenges rank by."""

from __future__ import annotations

from typing import Callable

import numpy as np

from edgedet.metrics.matching import Matches, Verdicts
from edgedet.metrics.scores import by_class, hits_and_reports, precision_envelope

_VISDRONE_CAPS = (1, 10, 100, 500)
_IOUS_UP_TO_75 = 6


def visdrone(matches: Matches, verdicts: Verdicts, _confidence: float) -> dict[str, float]:
    """The whole area under the curve, from each photo's 500 most confident detections.

    Versions of the official toolkit differ: `ap` weighs classes alike, and `ap_by_photos` by the
    number of photos that hold them.
    """
    rank = _rank_in_photo(matches)[verdicts.rows]

    def table(cap: int, measure: Callable[[np.ndarray, int], float]) -> np.ndarray:
        capped = verdicts._replace(counted=verdicts.counted & (rank < cap)[:, None])
        return np.array(list(by_class(matches, capped, measure).values()))

    precisions = table(500, lambda hits, objects: precision_envelope(hits).sum() / objects)
    in_photos = np.concatenate([np.unique(photo.class_id) for photo in matches.photos])
    weights = np.unique(in_photos, return_counts=True)[1]
    scores = {
        "ap": precisions.mean(),
        "ap50": precisions[:, 0].mean(),
        "ap75": precisions[:, 5].mean(),
        "ap_by_photos": np.average(precisions.mean(1), weights=weights),
        "ap50_by_photos": np.average(precisions[:, 0], weights=weights),
    }
    for cap in _VISDRONE_CAPS:
        scores[f"ar{cap}"] = table(cap, lambda hits, objects: hits.sum() / objects).mean()
    return {name: float(value) for name, value in scores.items()}


def gwhd(matches: Matches, verdicts: Verdicts, confidence: float) -> dict[str, float]:
    """From each photo's TP / (TP + FP + FN), which is 1 for an empty photo with no detection.

    2021 averages it at an IoU of 0.5 within each site, then over sites. 2020 averages it over
    photos and the IoUs from 0.5 to 0.75.
    """
    hits, reports = hits_and_reports(matches, verdicts, confidence)
    union = reports + matches.objects_in[:, None] - hits
    accuracy = np.where(union > 0, hits / np.maximum(union, 1), 1)
    sites = np.array([photo.site for photo in matches.photos])
    known = set(sites) - {""} or {""}
    return {
        "domain_accuracy_2021": float(
            np.mean([accuracy[sites == s, 0].mean() for s in sorted(known)])
        ),
        "precision_2020": float(accuracy[:, :_IOUS_UP_TO_75].mean()),
    }


PROTOCOLS = {"visdrone": visdrone, "gwhd": gwhd}


def _rank_in_photo(matches: Matches) -> np.ndarray:
    order = np.lexsort((-matches.confidence, matches.photo))
    rank = np.empty(len(order), int)
    rank[order] = np.arange(len(order)) - np.searchsorted(matches.photo, matches.photo[order])
    return rank
