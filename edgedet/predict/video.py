"""Detecting in one video, live stream or sequence of frames, from opening it to its summary."""

from __future__ import annotations

import json
import logging
import math
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from edgedet.errors import EdgedetError
from edgedet.predict.flight import FlightFolder
from edgedet.predict.inputs import Footage
from edgedet.predict.positions import Positions
from edgedet.predict.tables import frame_record
from edgedet.progress import progress
from edgedet.runtime.detector import Detector
from edgedet.runtime.stream import Stream, StreamResult

log = logging.getLogger(__name__)

_STATUS_SECONDS = 5


@dataclass(frozen=True)
class VideoOptions:
    output: Path | None = None
    draw: bool = True
    record: bool = False
    track: bool = False
    seconds: float = math.inf
    """How much of each source to take."""
    give_up_after: float | None = None
    about: Mapping[str, Any] = field(default_factory=dict)
    """Goes into the summary."""


class VideoRun:
    """`emit` is given each line of the log; without it, progress and counts are printed."""

    def __init__(
        self,
        footage: Footage,
        positions: Positions | None,
        options: VideoOptions,
        emit: Callable[[str], None] | None,
    ) -> None:
        self._footage, self._positions, self._options = footage, positions, options
        self._emit = emit
        self._folder: FlightFolder | None = None
        self._latest: StreamResult | None = None
        self._frames = self._detections = self._gaps = 0
        self._is_silent = False
        self._status_at = 0.0

    def run(self, detector: Detector) -> None:
        """Raises if anything is missing, after writing all that there is."""
        options = self._options
        try:
            stream = detector.stream(
                self._footage.source,
                track=options.track,
                keep_frames=bool(options.output) and (options.draw or options.record),
                on_gap=self._note_gap,
                give_up_after=options.give_up_after,
            )
        except EdgedetError as error:
            self._write({"error": str(error), "count": None})
            raise
        with _stopping_on_signals(stream) as signals, stream:
            self._take(stream, signals)
        if signals and not stream.is_live:  # a live stream has no other end
            sys.exit(128 + signals[0])
        for recorder in self._folder.recorders if self._folder else ():
            if recorder.fault:
                raise recorder.fault

    def _take(self, stream: Stream, signals: list[int]) -> None:
        options, started = self._options, time.monotonic()
        if options.output:
            self._folder = FlightFolder(
                options.output,
                self._footage.short_name,
                stream,
                draw=options.draw,
                record=options.record,
                placed=self._positions is not None,
            )
        ending: dict[str, Any] = {"complete": False, "error": None}
        try:
            self._take_frames(stream)
            ending["complete"] = stream.is_live or not signals
        except EdgedetError as error:
            ending["error"] = str(error)
            self._write({"error": str(error), "count": None})
            raise
        finally:
            self._finish({**self._summary(time.monotonic() - started), **ending})

    def _take_frames(self, stream: Stream) -> None:
        name, seconds = self._footage.name, self._options.seconds
        with ExitStack() as stack:
            report = stack.enter_context(progress(name)) if stream.length else None
            if stream.is_live and seconds < math.inf:  # by the clock, since frames may not come
                timer = threading.Timer(seconds, stream.stop)
                timer.start()
                stack.callback(timer.cancel)
            for result in stream:
                if (result.seconds or 0) >= seconds:
                    break
                self._add(result)
                if report and stream.length:
                    report(self._frames / stream.length, f"frame {self._frames}")
                elif stream.is_live:
                    self._print_status(result)
        if stream.is_live and (self._is_silent or not self._frames):
            raise EdgedetError(
                f"{name} was sending no frames when the run ended. Check the camera and its link."
            )

    def _add(self, result: StreamResult) -> None:
        positions = self._positions.of(result) if self._positions else None
        if self._folder or self._emit:
            self._write(frame_record(result, positions))
        if self._folder:
            self._folder.add(result, positions)
        self._latest, self._is_silent = result, False
        self._frames += 1
        self._detections += len(result)
        self._gaps += result.gap > 0

    def _note_gap(self, seconds: float) -> None:
        self._is_silent = True
        error = f"No frame for {seconds:.0f} s."
        self._write({"error": error, "count": None, "noticed_at": round(time.time(), 3)})

    def _write(self, record: Mapping[str, Any]) -> None:
        line = json.dumps({"source": self._footage.name, **record})
        if self._folder:
            self._folder.log(line)
        if self._emit:
            self._emit(line)

    def _print_status(self, result: StreamResult) -> None:
        seconds = result.seconds or 0
        if not self._emit and seconds >= self._status_at:
            self._status_at = seconds + _STATUS_SECONDS
            print(f"{seconds:.0f} s: {len(result)} in view; {self._tally()}", flush=True)

    def _tally(self) -> str:
        latest = self._latest
        if latest is None:
            return "no frames"
        parts = [f"{self._frames} frames"]
        if latest.captured_at is not None:
            parts.append(f"{latest.dropped} dropped")
        if latest.counts is None:
            return ", ".join([*parts, f"{self._detections / self._frames:.1f} objects a frame"])
        counted = ", ".join(f"{count} {name}" for name, count in latest.counts.items() if count)
        return ", ".join([*parts, f"counted {counted or 'nothing'}"])

    def _summary(self, seconds: float) -> dict[str, Any]:
        latest = self._latest
        return {
            "source": self._footage.name,
            **self._options.about,
            "frames": self._frames,
            "dropped": latest.dropped if latest is not None else None,
            "gaps": self._gaps + self._is_silent,
            "seconds": latest.seconds if latest is not None else None,
            "fps": round(self._frames / max(seconds, 1e-9), 1),
            "counts": latest.counts if latest is not None else None,
            "frames_without_pose": self._positions.frames_without if self._positions else None,
        }

    def _finish(self, summary: dict[str, Any]) -> None:
        if self._folder:
            self._folder.finish(summary)
            log.info("Wrote the results to %s.", self._folder.path)
        if not self._emit:
            caveat = "" if summary["complete"] else " (incomplete)"
            print(f"{self._footage.name}: {self._tally()}{caveat}", flush=True)


@contextmanager
def _stopping_on_signals(stream: Stream) -> Iterator[list[int]]:
    """Stops between frames, so that no file is left with half a record. Yields those received."""
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        stream.stop()

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
