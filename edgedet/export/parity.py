"""The parity gate: does an export still detect what its source detects?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Mapping, Sequence

import numpy as np

from edgedet.export.images import ExportImages
from edgedet.metrics.matching import match
from edgedet.metrics.scores import SCORING_CONFIDENCE, score
from edgedet.progress import progress
from edgedet.runtime.decode import as_floats
from edgedet.runtime.detections import Detections
from edgedet.runtime.lane import Network
from edgedet.runtime.letterbox import Letterbox
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selftest import output_error
from edgedet.settings import ModelSettings

_MAP_POINTS = {"fp32": 0.1, "fp16": 0.3, "int8": 1.0}
_RAW_ERROR = {"fp32": 1e-3, "fp16": 0.05, "int8": float("inf")}
FEWEST_OBJECTS = 10
# Labels that the source hardly hits cannot show a loss, so they are no evidence.
_LEAST_USEFUL_AP50 = 0.1


@dataclass(frozen=True)
class Tolerance:
    map_points: float | None = None
    """The allowed loss in mAP50-95 points. Default: the precision's own."""
    count_bias: float = 0.02
    box_f1: float = 0.95


@dataclass(frozen=True)
class Comparison:
    """A candidate against its reference, on the same images."""

    size: Sequence[int]
    images: int
    rendered: bool
    objects: int
    """Found by the reference."""
    raw_error: float
    box_f1: float | None = None
    """None when the reference found too few objects to tell."""
    count_bias: float | None = None
    reference_scores: dict[str, float] | None = None
    scores: dict[str, float] | None = None
    """None without useful labels."""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Comparison:
        comparison = cls(**fields)
        # Using every field now finds a damaged one while its file can still be named.
        comparison.summary()
        comparison.faults("int8", Tolerance())
        return comparison

    @property
    def map_points_lost(self) -> float | None:
        if not self.reference_scores or not self.scores:
            return None
        return 100 * (self.reference_scores["map50_95"] - self.scores["map50_95"])

    def faults(self, precision: str, tolerance: Tolerance) -> list[str]:
        """Why this fails the gate; empty when it passes."""
        faults = []
        if not self.raw_error <= _RAW_ERROR[precision]:
            faults.append(f"its raw outputs are off by {self.raw_error:.2g} of their spread")
        lost = self.map_points_lost
        if lost is not None:
            allowed = (
                _MAP_POINTS[precision] if tolerance.map_points is None else tolerance.map_points
            )
            if lost > allowed:
                faults.append(f"it loses {lost:.2f} mAP50-95 points ({allowed:g} allowed)")
            if abs(self.count_bias or 0) > tolerance.count_bias:
                faults.append(
                    f"its count is off by {self.count_bias:+.1%} "
                    f"({100 * tolerance.count_bias:g}% allowed)"
                )
        elif self.box_f1 is not None:
            if self.box_f1 < tolerance.box_f1:
                faults.append(
                    f"its boxes agree to an F1 of {self.box_f1:.3f} ({tolerance.box_f1:g} needed)"
                )
        elif precision == "int8":
            faults.append(
                f"the source finds {self.objects} objects in the {self.images} checking images, "
                f"and measuring the loss takes {FEWEST_OBJECTS}"
            )
        return faults

    def summary(self) -> str:
        kind = "rendered scenes" if self.rendered else "images"
        where = f"{self.images} {kind} at {self.size[0]}x{self.size[1]}"
        if self.box_f1 is None:
            return f"raw outputs within {self.raw_error:.1g} on {where}; box parity unchecked"
        text = f"box F1 {self.box_f1:.3f}, count {self.count_bias:+.1%}"
        if self.reference_scores and self.scores:
            before, after = self.reference_scores["map50_95"], self.scores["map50_95"]
            text += f", mAP50-95 {before:.4f} to {after:.4f}"
        return f"{text} on {where}"


@dataclass(frozen=True)
class Observation:
    """What one network made of the checking images."""

    results: list[Detections]
    raw: Sequence[np.ndarray]
    """Its outputs for the first image."""


def run_on(network: Network, settings: ModelSettings, images: ExportImages) -> Observation:
    floor = min(SCORING_CONFIDENCE, settings.confidence) if images.labels else settings.confidence
    detect = Pipeline(network, settings, confidence=floor)
    results = []
    with progress("Checking parity") as report:
        for load in images.checking:
            results.append(detect(load()))
            report(len(results) / len(images.checking), "")
    return Observation(results, as_floats(network(Letterbox(settings.size)(images.checking[0]()))))


def compare(
    reference: Observation, candidate: Observation, settings: ModelSettings, images: ExportImages
) -> Comparison:
    expected, actual = (
        [found[found.confidence >= settings.confidence] for found in observation.results]
        for observation in (reference, candidate)
    )
    objects, detections = sum(map(len, expected)), sum(map(len, actual))
    raw_error = output_error(reference.raw, candidate.raw)
    raw = Comparison(settings.size, len(expected), images.rendered, objects, raw_error)
    if objects < FEWEST_OBJECTS:
        return raw

    hits = sum(
        int(match(found, wanted.xyxy, wanted.class_id)[:, 0].sum())
        for wanted, found in zip(expected, actual)
    )
    before, after = (_scores(seen, settings, images) for seen in (reference, candidate))
    if before and before["map50"] < _LEAST_USEFUL_AP50:
        before = after = None
    box_f1, count_bias = 2 * hits / (objects + detections), detections / objects - 1
    return replace(raw, box_f1=box_f1, count_bias=count_bias, reference_scores=before, scores=after)


def _scores(
    observation: Observation, settings: ModelSettings, images: ExportImages
) -> dict[str, float] | None:
    if not images.labels:
        return None
    scores = score(images.labels, observation.results, settings.confidence)
    return {"map50": scores.map50, "map50_95": scores.map50_95, "count_mae": scores.count_mae}
