"""Detecting in a feed of frames, with capture, inference and the caller's work overlapped."""

from __future__ import annotations

import weakref
from collections import deque
from dataclasses import dataclass, field, replace
from typing import Callable, Iterator, Mapping

import numpy as np

from edgedet.errors import EdgedetError
from edgedet.field.tracking import Tracker
from edgedet.runtime.detections import Detections
from edgedet.runtime.lane import StageSeconds
from edgedet.runtime.pipeline import Pipeline
from edgedet.sources.feed import Captured, Feed, read_ahead

Select = Callable[[Detections], Detections]


@dataclass(frozen=True, eq=False)
class StreamResult(Detections):
    """One frame's detections, and the frame's place in its stream."""

    number: int = 0
    """The frame's, from 0. Dropped frames use up numbers too."""
    size: tuple[int, int] = (0, 0)
    seconds: float | None = None
    """Since the first frame, by a video's own stamps or a steady clock. None for images."""
    captured_at: float | None = None
    """The Unix time at which a live frame reached this machine."""
    dropped: int = 0
    """Live frames so far that a newer one replaced."""
    gap: float = 0.0
    """Seconds for which the source was lost since the result before."""
    counts: Mapping[str, int] | None = None
    """With tracking, the different objects so far in each class."""
    frame: np.ndarray | None = field(default=None, repr=False)
    """BGR, with `keep_frames=True`."""


class Stream(Iterator[StreamResult]):
    """Closing it, or dropping it, releases the source."""

    def __init__(
        self, feed: Feed, pipeline: Pipeline, select: Select, *, track: bool, keep_frames: bool
    ) -> None:
        self.is_live = feed.is_live
        self.rate, self.length = feed.rate, feed.length
        """Frames a second and in all, where the source declares them."""
        self.tracker = Tracker() if track else None
        self._feed = feed
        self._started = self._stopped = False
        results = _detect(feed, pipeline, select, with_frames=track or keep_frames)
        self._results = read_ahead(results) if feed.may_run_ahead else results
        self._keep_frames = keep_frames
        self._release = weakref.finalize(self, feed.close)

    def __next__(self) -> StreamResult:
        try:
            # A loop that is under way just ends, but one that never ran would look like no objects.
            if self._feed.closed and not (self._stopped or self._started):
                raise EdgedetError("This stream's Detector is closed. Make a new one.")
            if self._stopped:
                raise StopIteration
            self._started = True
            result = next(self._results)
        except BaseException:
            self.close()
            raise
        if self.tracker is None:
            return result
        result = self.tracker.update(result, result.frame, number=result.number)
        frame = result.frame if self._keep_frames else None
        return replace(result, counts=self.tracker.counts, frame=frame)

    def stop(self) -> None:
        """Ends the loop that reads this stream. Safe from any thread, and in a signal handler."""
        self._stopped = True
        self._feed.stop()

    def close(self) -> None:
        self.stop()
        self._results = iter(())
        self._release()

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _detect(
    feed: Feed, pipeline: Pipeline, select: Select, *, with_frames: bool
) -> Iterator[StreamResult]:
    """An accelerator works on one frame while the next is fetched and prepared."""
    pending: deque[tuple[Captured, Callable[[], Detections]]] = deque()
    # A device has two lanes. A live frame would only grow old in the second.
    depth = -(-len(pipeline.lanes) // 2) if feed.is_live else len(pipeline.lanes)

    def oldest() -> StreamResult:
        frame, collect = pending.popleft()
        place = frame._asdict()
        pixels = place.pop("pixels")
        place.update(size=pixels.shape[1::-1], frame=pixels if with_frames else None)
        return StreamResult(**vars(select(collect())), **place)

    fault = None
    try:
        while frame := feed.next_frame():
            pending.append((frame, pipeline.submit(frame.pixels, StageSeconds())))
            while len(pending) >= depth or (pending and feed.would_wait()):
                yield oldest()
    except Exception as error:
        fault = error
    while pending:  # owed even after a fault
        yield oldest()
    if fault and not feed.closed:
        raise fault
