"""From frames to detections: the one path for deployment, validation and parity."""

from __future__ import annotations

import itertools
from typing import Callable, Sequence

import numpy as np

from edgedet.runtime.decode import Candidates
from edgedet.runtime.detections import Detections
from edgedet.runtime.lane import Lane, Network, StageSeconds
from edgedet.runtime.tiling import detect_in_tiles, detect_with_margin, fits_at, needs_tiles
from edgedet.settings import ModelSettings


class Pipeline:
    """Given several copies of a network, it sends frames and tiles to each in turn.

    A `scale` stands in for the trained one, and is kept to more closely.
    """

    def __init__(
        self,
        network: Network | Sequence[Network],
        settings: ModelSettings,
        *,
        confidence: float,
        tile: bool | None = None,
        scale: float | None = None,
        backend: str = "",
    ) -> None:
        self.settings = settings
        self._tile = tile
        self._stated_scale = scale
        self._backend = backend
        copies = [network] if callable(network) else network
        self.lanes = [Lane(copy, settings, confidence) for copy in copies]
        self._turns = itertools.cycle(self.lanes)

    def __call__(self, frame: np.ndarray) -> Detections:
        return self.submit(frame, StageSeconds())()

    def submit(self, frame: np.ndarray, seconds: StageSeconds) -> Callable[[], Detections]:
        """Reads `frame` at once, and returns the function that waits for its detections."""
        names = self.settings.class_names
        height, width = frame.shape[:2]
        if self.fits_whole((width, height)):
            collect = next(self._turns).submit(frame, seconds)
            return lambda: Detections(*collect(), names, self._backend)

        def detect(views: Sequence[np.ndarray]) -> list[Candidates]:
            pending = [next(self._turns).submit(view, seconds) for view in views]
            return [collect() for collect in pending]

        scale = self._stated_scale or self.settings.scale or 1
        across, down = (round(side / scale) for side in self.settings.size)
        if self._stated_scale and width <= across and height <= down:
            found, tiles = detect_with_margin(frame, (across, down), detect), 1
        else:
            found, tiles = detect_in_tiles(frame, (across, down), detect)
        return lambda: Detections(*found, names, self._backend, tiles)

    def fits_whole(self, frame_size: tuple[int, int]) -> bool:
        if self._tile is not None:
            return not self._tile
        if self._stated_scale:
            return fits_at(frame_size, self.settings.size, self._stated_scale)
        return not needs_tiles(frame_size, self.settings.size, self.settings.scale)

    def close(self) -> None:
        for lane in self.lanes:
            lane.close()
