"""A benchmark's rows: speed for each model and, given labels, accuracy."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

from edgedet.bench.latency import measure
from edgedet.data.formats import find_dataset
from edgedet.data.rendered import render_field
from edgedet.metrics.evaluate import evaluate
from edgedet.runtime.detector import Detector
from edgedet.sources.images import images_at, read_image

_FRAMES = 16


def benchmark(
    models: Sequence[str],
    data: Path | None,
    seconds: float,
    threads: int | None,
    device: str | None,
) -> list[dict[str, Any]]:
    """Real frames are better than rendered ones, since decoding costs more with more objects."""
    detectors = [Detector(model, threads=threads, device=device) for model in models]
    dataset = find_dataset(data) if data else None
    if data:
        paths = [photo.path for photo in dataset.scored] if dataset else images_at(data)
        frames = [read_image(path) for path in paths[:_FRAMES]]
    else:
        frames = [render_field(seed)[0] for seed in range(4)]

    rows = []
    for model, detector, speed in zip(models, detectors, measure(detectors, frames, seconds)):
        scores = evaluate(model, dataset, device=detector.device) if dataset else {}
        rows.append(
            {
                "model": model,
                "backend": detector.backend,
                "device": detector.device,
                "precision": detector.precision,
                "size": "{}x{}".format(*detector.settings.size),
                "source": str(data or "rendered"),
                **speed,
                "watts": None,
                "joules_per_frame": None,
                **{name: scores.get(name) for name in ("map50", "map50_95", "count_mae")},
            }
        )
    return rows
