"""Every score of a set of detections, in all and for each site."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Sequence

from edgedet.data.dataset import Photo
from edgedet.metrics.counts import count_scores, counts_at
from edgedet.metrics.matching import Matches
from edgedet.metrics.protocols import PROTOCOLS
from edgedet.metrics.scores import accuracy, by_size, per_class
from edgedet.metrics.sods import small_object_score
from edgedet.runtime.detections import Detections


def full_report(
    photos: Sequence[Photo], results: Sequence[Detections], confidence: float, protocol: str = ""
) -> dict[str, Any]:
    report = _scores(Matches(photos, results), confidence, protocol)
    report["per_site"] = {}
    for site in sorted({photo.site for photo in photos} - {""}):
        there = Matches(*zip(*(pair for pair in zip(photos, results) if pair[0].site == site)))
        if there.objects_in.any():
            report["per_site"][site] = _scores(there, confidence, protocol)
        else:  # only its false alarms can be scored
            report["per_site"][site] = {"objects": 0, **_counts(there, confidence)}
    return report


def _counts(matches: Matches, confidence: float) -> dict[str, Any]:
    scores = count_scores(counts_at(matches, confidence), matches.objects_in)
    return {"images": len(matches.photos), "confidence": confidence, **scores}


def _scores(matches: Matches, confidence: float, protocol: str) -> dict[str, Any]:
    verdicts = matches.judge()
    overall = accuracy(matches, verdicts, confidence)
    small = small_object_score(matches, verdicts, confidence)
    classes, sizes = per_class(matches, verdicts, confidence), by_size(matches, confidence)
    return {
        **asdict(overall),
        **_counts(matches, confidence),
        "sods": small.sods,
        **asdict(small),
        **({protocol: PROTOCOLS[protocol](matches, verdicts, confidence)} if protocol else {}),
        "per_class": {name: asdict(row) for name, row in classes.items()},
        "by_size": {name: row and asdict(row) for name, row in sizes.items()},
    }
