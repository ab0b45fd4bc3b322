"""One frame's way through one network: letterbox, inference, decoding and NMS."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Callable, Sequence

import numpy as np

from edgedet.errors import EdgedetError
from edgedet.runtime import nms
from edgedet.runtime.decode import Candidates, Output, as_floats, decode, logit
from edgedet.runtime.letterbox import Letterbox
from edgedet.settings import ModelSettings

Network = Callable[[np.ndarray], Sequence[Output]]
"""From BGR uint8 pixels (1, height, width, 3) to each level's logits and box terms."""


class SparseNetwork:
    """A network that may leave out the box terms of cells that will not be decoded."""

    def __call__(self, pixels: np.ndarray, least_logit: float = -np.inf) -> Sequence[Output]:
        raise NotImplementedError


def for_cells_above(confidence: float, network: Network) -> Network:
    if isinstance(network, SparseNetwork):
        return partial(network, least_logit=logit(confidence))
    return network


class Accelerator:
    """A network that works while the host does something else, in buffers of its own."""

    pixels: np.ndarray

    def launch(self) -> None:
        """Start on what `pixels` holds."""
        raise NotImplementedError

    def wait(self) -> Sequence[Output]:
        """The outputs, valid until the next launch."""
        raise NotImplementedError

    def __call__(self, pixels: np.ndarray) -> Sequence[Output]:
        self.pixels[:] = pixels
        self.launch()
        return [output.copy() for output in as_floats(self.wait())]


@dataclass
class StageSeconds:
    prepare: float = 0.0
    network: float = 0.0
    decode: float = 0.0


@dataclass
class _InFlight:
    wait: Callable[[], Sequence[Output]]
    seconds: StageSeconds
    result: Candidates | Exception | None = None


class Lane:
    """Holds one frame at a time. Whoever needs the lane next finishes that frame for its owner.

    So no lock is held between `submit` and the result, and any mix of threads and unfinished
    streams is safe.
    """

    def __init__(self, network: Network, settings: ModelSettings, confidence: float) -> None:
        self._settings, self._confidence = settings, confidence
        self._floor = confidence * (nms.VOTER_SHARE if settings.average_boxes else 1)
        self._network: Network | None = for_cells_above(self._floor, network)
        canvas = network.pixels if isinstance(network, Accelerator) else None
        self._letterbox = Letterbox(settings.size, canvas, stretch=settings.stretch)
        self._lock = threading.Lock()
        self._in_flight: _InFlight | None = None

    @property
    def is_busy(self) -> bool:
        return self._lock.locked()

    def submit(self, frame: np.ndarray, seconds: StageSeconds) -> Callable[[], Candidates]:
        """Reads `frame` at once, and returns the function that waits for its boxes."""
        with self._lock:
            self._finish()
            network = self._network
            if network is None:
                raise EdgedetError("This Detector is closed. Make a new one.")
            started = perf_counter()
            pixels = self._letterbox(frame)
            prepared = perf_counter()
            if isinstance(network, Accelerator):
                network.launch()
            wait = network.wait if isinstance(network, Accelerator) else partial(network, pixels)
            own = self._in_flight = _InFlight(wait, seconds)
            seconds.prepare += prepared - started
            seconds.network += perf_counter() - prepared

        def collect() -> Candidates:
            while own.result is None:
                with self._lock:
                    if self._in_flight is own:
                        self._finish()
            if isinstance(own.result, Exception):
                raise own.result
            return own.result

        return collect

    def close(self) -> None:
        """After this, the network's buffers are never touched."""
        with self._lock:
            self._finish()
            self._network = None

    def _finish(self) -> None:
        frame = self._in_flight
        if frame is None:
            return
        try:
            started = perf_counter()
            outputs = frame.wait()
            inferred = perf_counter()
            found = self._boxes(outputs)
            frame.seconds.network += inferred - started
            frame.seconds.decode += perf_counter() - inferred
            frame.result = found
        except Exception as error:  # it belongs to the frame's owner, who may not be this caller
            frame.result = error
        self._in_flight = None

    def _boxes(self, outputs: Sequence[Output]) -> Candidates:
        settings = self._settings
        candidates = decode(outputs, settings.strides, self._floor)
        kept = nms.suppress(candidates, self._confidence, settings.nms_overlap)
        if settings.average_boxes:
            kept = nms.average(kept, candidates, settings.nms_overlap)
        xyxy = self._letterbox.to_frame(kept.xyxy)
        has_area = xyxy[:, 2:] > xyxy[:, :2]
        kept = kept._replace(xyxy=xyxy)
        return kept if has_area.all() else kept.take(has_area[:, 0] & has_area[:, 1])
