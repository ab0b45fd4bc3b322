"""From frames to detections: the one path for deployment, validation and parity."""

from __future__ import annotations

import itertools
from typing import Callable, Sequence

import numpy as np

from edgedet.runtime.decode import Candidates
from edgedet.runtime.detections import Detections
from edgedet.runtime.lane import Lane, Network, StageSeconds
from edgedet.runtime.tiling import detect_in_tiles, needs_tiles
from edgedet.settings import ModelSettings


class Pipeline:
    """Given several copies of a network, it sends frames and tiles to each in turn."""

    def __init__(
        self,
        network: Network | Sequence[Network],
        settings: ModelSettings,
        *,
        confidence: float,
        tile: bool | None = None,
        backend: str = "",
    ) -> None:
        self.settings = settings
        self._tile = tile
        self._backend = backend
        copies = [network] if callable(network) else network
        self.lanes = [Lane(copy, settings, confidence) for copy in copies]
        self._turns = itertools.cycle(self.lanes)

    def __call__(self, frame: np.ndarray) -> Detections:
        return self.submit(frame, StageSeconds())()

    def submit(self, frame: np.ndarray, seconds: StageSeconds) -> Callable[[], Detections]:
        """Reads `frame` at once, and returns the function that waits for its detections."""
        size, scale, names = self.settings.size, self.settings.scale, self.settings.class_names
        tile = self._tile
        if tile is None:
            tile = needs_tiles((frame.shape[1], frame.shape[0]), size, scale)
        if not tile:
            collect = next(self._turns).submit(frame, seconds)
            return lambda: Detections(*collect(), names, self._backend)

        def detect(views: Sequence[np.ndarray]) -> list[Candidates]:
            pending = [next(self._turns).submit(view, seconds) for view in views]
            return [collect() for collect in pending]

        width, height = (round(side / (scale or 1)) for side in size)
        found, tiles = detect_in_tiles(frame, (width, height), detect)
        return lambda: Detections(*found, names, self._backend, tiles)

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()
