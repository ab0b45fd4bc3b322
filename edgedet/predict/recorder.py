"""Recording a stream's frames in another thread."""

from __future__ import annotations

import logging
import shutil
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from edgedet.errors import EdgedetError
from edgedet.predict.drawing import draw
from edgedet.predict.matroska import MatroskaWriter
from edgedet.runtime.stream import StreamResult
from edgedet.sources.feed import USUAL_RATE
from edgedet.sources.images import encode_jpeg

log = logging.getLogger(__name__)

RESERVE_BYTES = 200e6
"""Video stops with this much of the disk left, so that the log can go on for hours."""
_BACKLOG = 4


class Recorder:
    """A live stream never waits for it: frames that it has no time for are left out."""

    def __init__(self, path: Path, rate: float | None, *, drawn: bool, is_live: bool) -> None:
        self.path = path
        self.frames = 0
        self.fault: EdgedetError | None = None
        """Why it stopped. Detection matters more than the video, and goes on."""
        self._rate, self._drawn, self._is_live = rate or USUAL_RATE, drawn, is_live
        self._writer: MatroskaWriter | None = None
        self._size = (0, 0)
        self._pool = ThreadPoolExecutor(1, "edgedet-record")
        self._pending: deque[Future[None]] = deque()

    def add(self, result: StreamResult, frame: np.ndarray) -> None:
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()
        if len(self._pending) >= _BACKLOG:
            if self._is_live:
                return
            self._pending.popleft().result()
        self._pending.append(self._pool.submit(self._record, result, frame))

    def close(self) -> None:
        self._pool.shutdown()
        if self._writer:
            self._writer.close()
        for work in self._pending:
            work.result()

    def _record(self, result: StreamResult, frame: np.ndarray) -> None:
        if self.fault:
            return
        try:
            self._write(result, draw(frame, result, result.counts) if self._drawn else frame)
        except (EdgedetError, OSError) as error:
            self.fault = EdgedetError(f"{self.path} stops at frame {result.number}. {error}")
            log.error("%s", self.fault)

    def _write(self, result: StreamResult, frame: np.ndarray) -> None:
        if shutil.disk_usage(self.path.parent).free < RESERVE_BYTES:
            raise EdgedetError("The disk is nearly full. Free some space before the next run.")
        if self._writer is None:
            self._writer = MatroskaWriter(self.path, result.size, self._rate)
            self._size = result.size
        if result.size != self._size:  # a camera may come back in another mode
            frame = cv2.resize(frame, self._size)
        seconds = result.number / self._rate if result.seconds is None else result.seconds
        self._writer.add(encode_jpeg(frame), seconds)
        self.frames += 1
