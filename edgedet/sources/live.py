"""A source that does not wait: its newest frame, a count of the rest, and reconnection."""

from __future__ import annotations

import atexit
import logging
import threading
import time
import weakref
from contextlib import suppress
from typing import Callable

import cv2
import numpy as np

from edgedet.errors import EdgedetError
from edgedet.sources.feed import Captured, Feed
from edgedet.sources.video import OPEN_SECONDS, READ_SECONDS, VideoSource, frame_rate

log = logging.getLogger(__name__)

GAP_SECONDS = 2.0
"""Silence that counts as a gap."""
_REMIND_SECONDS = 30
_RETRY_SECONDS = 1.0
# Waits poll a plain flag, because a signal handler cannot take a lock to wake them.
_POLL_SECONDS = 0.1
_RELEASE_SECONDS = 1.0


class LiveFeed(Feed):
    """A thread reads without pause, so that no buffer on the way fills with old frames."""

    is_live = True

    def __init__(
        self,
        source: VideoSource,
        capture: cv2.VideoCapture,
        on_gap: Callable[[float], object] | None = None,
        give_up_after: float | None = None,
    ) -> None:
        super().__init__(iter(()), rate=frame_rate(capture))
        self._source, self._on_gap, self._give_up_after = source, on_gap, give_up_after
        self._changed = threading.Condition()
        self._newest: Captured | None = None
        self._fault: Exception | None = None
        self._arrived = self._served = 0
        self._gap_total = self._gap_served = 0.0
        self._was_lost = False
        self._first_arrival = self._last_arrival = time.monotonic()
        self._reader = threading.Thread(
            target=self._read, args=[capture], name="edgedet-capture", daemon=True
        )
        _running.add(self)
        self._reader.start()

    def next_frame(self) -> Captured | None:
        report_at = GAP_SECONDS
        while not self.closed:
            with self._changed:
                self._changed.wait_for(lambda: self._newest, _POLL_SECONDS)
                frame, self._newest = self._newest, None
                silence = time.monotonic() - self._last_arrival
            # The last frame before a gap is no longer news when a slow caller comes for it.
            if frame and silence < GAP_SECONDS:
                return self._serve(frame)
            self._check_hope(silence)
            if self._arrived and silence >= report_at:
                report_at = silence + _REMIND_SECONDS
                log.warning("%s has sent no frame for %.0f s. Still trying.", self._source, silence)
                if self._on_gap:
                    self._on_gap(silence)
        return None

    def would_wait(self) -> bool:
        return self._newest is None

    def close(self, patience: float = _RELEASE_SECONDS) -> None:
        self.stop()
        if threading.current_thread() is not self._reader:
            self._reader.join(patience)

    def _serve(self, frame: Captured) -> Captured:
        dropped = frame.number - self._served
        self._served += 1
        # Frames carry the total, since the first one after a gap may be dropped.
        gap, self._gap_served = frame.gap - self._gap_served, frame.gap
        if gap:
            log.warning("%s is back after %.1f s.", self._source, gap)
        return frame._replace(dropped=dropped, gap=gap)

    def _check_hope(self, silence: float) -> None:
        if self._fault:
            raise EdgedetError(
                f"{self._source} failed with {type(self._fault).__name__}. "
                "Check the camera and the free memory."
            )
        if not self._arrived and silence > OPEN_SECONDS:
            raise self._source.no_frames()
        if self._give_up_after is not None and silence > self._give_up_after:
            raise EdgedetError(
                f"{self._source} has sent no frame for {silence:.0f} s. "
                "Check the camera and its link."
            )

    def _read(self, capture: cv2.VideoCapture | None) -> None:
        try:
            while capture is not None:
                try:
                    self._read_until_lost(capture)
                finally:
                    capture.release()
                capture = self._reconnect()
        except Exception as error:
            self._fault = error

    def _read_until_lost(self, capture: cv2.VideoCapture) -> None:
        with suppress(cv2.error):  # a USB camera's garbled frame, for one
            while not self.closed:
                asked = time.monotonic()
                succeeded, pixels = capture.read()
                # On a timeout the decoder gives up the frames that it held, which are old.
                timed_out = self._source.is_url and time.monotonic() - asked > 0.95 * READ_SECONDS
                if not succeeded or timed_out:
                    return
                self._offer(pixels)

    def _reconnect(self) -> cv2.VideoCapture | None:
        self._was_lost = True
        while True:
            for _ in range(round(_RETRY_SECONDS / _POLL_SECONDS)):
                if self.closed:
                    return None
                time.sleep(_POLL_SECONDS)
            with suppress(EdgedetError, cv2.error):
                return self._source.open()

    def _offer(self, pixels: np.ndarray) -> None:
        now = time.monotonic()
        with self._changed:
            if not self._arrived:
                self._first_arrival = now
            elif self._was_lost or now - self._last_arrival >= GAP_SECONDS:
                self._gap_total += now - self._last_arrival
            seconds = now - self._first_arrival
            self._newest = Captured(pixels, self._arrived, seconds, time.time(), 0, self._gap_total)
            self._arrived += 1
            self._last_arrival, self._was_lost = now, False
            self._changed.notify()


_running: weakref.WeakSet[LiveFeed] = weakref.WeakSet()


@atexit.register
def _finish_reading() -> None:
    """A thread that returns from OpenCV while Python is shutting down aborts the process."""
    feeds = list(_running)
    for feed in feeds:
        feed.stop()
    for feed in feeds:
        feed.close(OPEN_SECONDS + 1)
