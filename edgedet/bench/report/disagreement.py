"""The frames in which an export, on this device, and its float source disagree most."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

import cv2
import numpy as np

from edgedet.bench.frames import Frames
from edgedet.data.dataset import Dataset
from edgedet.errors import EdgedetError, needs_extra
from edgedet.metrics.matching import match
from edgedet.runtime.detections import Detections
from edgedet.runtime.detector import Detector
from edgedet.runtime.pipeline import Pipeline
from edgedet.sources.images import encode_jpeg, read_image

_SHOWN, _MOST_COMPARED, _PICTURE_SIDE = 3, 200, 720
_AGREED, _ONLY_SOURCE, _ONLY_EXPORT = (255, 255, 255), (255, 220, 0), (255, 0, 255)


@dataclass(frozen=True)
class Disagreement:
    name: str
    agreed: int
    only_source: int
    only_export: int
    jpeg: bytes

    @property
    def boxes(self) -> int:
        return self.only_source + self.only_export


def worst_frames(
    bundle: Path, options: dict[str, Any], frames: Frames, dataset: Dataset | None
) -> list[Disagreement] | str:
    """Or why they cannot be found. Boxes agree at an IoU of 0.5."""
    try:
        with needs_extra("export", "Running the float source"):
            from edgedet.export.source import float_network, open_source
    except EdgedetError as reason:
        return str(reason)
    source, worst = open_source(bundle), []
    settings = source.settings
    reference = Pipeline(
        float_network(source.graph, settings),
        settings,
        confidence=settings.confidence,
        tile=options.get("tile"),
    )
    with Detector(bundle, **options) as detector:
        for name, image in _named_images(frames, dataset):
            expected, found = reference(image), detector(image)
            kept = match(found, expected.xyxy, expected.class_id)[:, 0]
            lost = expected[~match(expected, found.xyxy, found.class_id)[:, 0]]
            if len(lost) or not kept.all():
                picture = _draw(
                    image, {_AGREED: found[kept], _ONLY_SOURCE: lost, _ONLY_EXPORT: found[~kept]}
                )
                worst.append(
                    Disagreement(name, int(kept.sum()), len(lost), int((~kept).sum()), picture)
                )
                worst = sorted(worst, key=lambda each: -each.boxes)[:_SHOWN]
    return worst


def _named_images(frames: Frames, dataset: Dataset | None) -> Iterator[tuple[str, np.ndarray]]:
    if dataset:
        for photo in dataset.scored[:: 1 + len(dataset.scored) // (_MOST_COMPARED + 1)]:
            yield photo.path.name, read_image(photo.path)
    else:
        yield from ((f"Frame {n}", image) for n, image in enumerate(frames.images, 1))


def _draw(image: np.ndarray, groups: dict[tuple[int, int, int], Detections]) -> bytes:
    zoom = _PICTURE_SIDE / max(image.shape)
    size = [max(1, round(side * zoom)) for side in image.shape[1::-1]]
    canvas = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    for colour, found in groups.items():
        for box in (found.xyxy * zoom).round().astype(int).tolist():
            cv2.rectangle(canvas, box[:2], box[2:], colour, 1 if colour == _AGREED else 4)
    return encode_jpeg(canvas)
