"""Letterbox, network, decode and NMS: the one path for deployment, validation and parity."""

from __future__ import annotations

from dataclasses import dataclass
from time import perf_counter
from typing import Callable, Sequence

import numpy as np

from edgedet.runtime import nms
from edgedet.runtime.decode import Candidates, decode
from edgedet.runtime.detections import Detections
from edgedet.runtime.letterbox import Letterbox
from edgedet.runtime.tiling import detect_in_tiles, needs_tiles
from edgedet.settings import ModelSettings

Network = Callable[[np.ndarray], Sequence[np.ndarray]]
"""From BGR uint8 pixels (1, height, width, 3) to each level's logits and box terms."""


@dataclass
class StageSeconds:
    prepare: float = 0.0
    network: float = 0.0
    decode: float = 0.0


class Pipeline:
    """Reuses its input buffer, so it serves one thread at a time."""

    def __init__(
        self,
        network: Network,
        settings: ModelSettings,
        *,
        confidence: float,
        tile: bool | None = None,
        backend: str = "",
    ) -> None:
        self.settings = settings
        self.last_seconds = StageSeconds()
        self._network = network
        self._confidence = confidence
        self._tile = tile
        self._backend = backend
        self._letterbox = Letterbox(settings.size)

    def __call__(self, frame: np.ndarray) -> Detections:
        self.last_seconds = StageSeconds()
        size, scale = self.settings.size, self.settings.scale
        tile = self._tile
        if tile is None:
            tile = needs_tiles((frame.shape[1], frame.shape[0]), size, scale)
        if tile:
            width, height = (round(side / (scale or 1)) for side in size)
            found, tiles = detect_in_tiles(frame, (width, height), self._detect)
        else:
            found, tiles = self._detect(frame), 1
        return Detections(*found, self.settings.class_names, self._backend, tiles)

    def _detect(self, frame: np.ndarray) -> Candidates:
        started = perf_counter()
        pixels = self._letterbox(frame)
        prepared = perf_counter()
        outputs = self._network(pixels)
        inferred = perf_counter()
        found = self._boxes(outputs)
        self.last_seconds.prepare += prepared - started
        self.last_seconds.network += inferred - prepared
        self.last_seconds.decode += perf_counter() - inferred
        return found

    def _boxes(self, outputs: Sequence[np.ndarray]) -> Candidates:
        settings = self.settings
        floor = self._confidence * (nms.VOTER_SHARE if settings.average_boxes else 1)
        candidates = decode(outputs, settings.strides, floor)
        kept = nms.suppress(candidates, self._confidence, settings.nms_overlap)
        if settings.average_boxes:
            kept = nms.average(kept, candidates, settings.nms_overlap)
        xyxy = self._letterbox.to_frame(kept.xyxy)
        has_area = xyxy[:, 2:] > xyxy[:, :2]
        kept = kept._replace(xyxy=xyxy)
        return kept if has_area.all() else kept.take(has_area[:, 0] & has_area[:, 1])
