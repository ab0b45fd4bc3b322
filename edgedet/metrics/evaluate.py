"""Scoring a model, as deployed, on a dataset."""

from __future__ import annotations

from typing import Any

from edgedet.data.dataset import Dataset
from edgedet.metrics.report import full_report
from edgedet.metrics.scores import SCORING_CONFIDENCE
from edgedet.parallel import map_ahead
from edgedet.progress import progress
from edgedet.runtime.detector import Detector
from edgedet.sources.images import read_image


def evaluate(
    model: str,
    dataset: Dataset,
    *,
    confidence: float | None = None,
    tile: bool | None = None,
    device: str | None = None,
) -> dict[str, Any]:
    """Counts are taken at `confidence`, by default the model's own."""
    floor = SCORING_CONFIDENCE if confidence is None else min(confidence, SCORING_CONFIDENCE)
    detector = Detector(model, confidence=floor, tile=tile, device=device)
    with detector, progress("Scoring") as report:
        photos = dataset.for_classes(detector.class_names).scored
        results = []
        for found in detector.stream(map_ahead(read_image, [photo.path for photo in photos])):
            results.append(found)
            report(len(results) / len(photos), "")
    confidence = detector.settings.confidence if confidence is None else confidence
    return {
        "model": model,
        "backend": detector.backend,
        "device": detector.device,
        "numeric_precision": detector.precision,
        **full_report(photos, results, confidence, dataset.protocol),
    }
