"""Positions for a video's detections, from the telemetry that its drone wrote."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np

from edgedet.errors import EdgedetError
from edgedet.field.dji.subtitles import Telemetry
from edgedet.runtime.stream import StreamResult

log = logging.getLogger(__name__)


class Positions:
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry = telemetry
        self.frames_without = 0

    def of(self, result: StreamResult) -> np.ndarray:
        """Each box's longitude and latitude; NaN where that cannot be known."""
        try:
            return self._telemetry.pose_at(result.seconds or 0).locate(result, result.size)
        except EdgedetError as error:
            if not self.frames_without:
                log.warning("%s Such frames get no positions.", error)
            self.frames_without += 1
            return np.full((len(result), 2), np.nan)


def find_positions(
    videos: Sequence[Path | None], subtitles: Path | None, given: Mapping[str, float | None]
) -> list[Positions | None]:
    """From the named file, or one beside each video. If they are asked for, a fault is an error."""
    asked_for = subtitles is not None or any(value is not None for value in given.values())
    if asked_for and not (videos and all(videos)):
        raise EdgedetError(
            "Telemetry goes with a video file. For photos, use `edgedet survey`; "
            "for a live camera, pass each result to `Pose.locate`."
        )
    if subtitles and len(videos) > 1:
        raise EdgedetError("--telemetry fits one video. Put each video's SRT file beside it.")
    return [_positions(video, subtitles, given, asked_for) if video else None for video in videos]


def _positions(
    video: Path, subtitles: Path | None, given: Mapping[str, float | None], asked_for: bool
) -> Positions | None:
    beside = [video.with_suffix(suffix) for suffix in (".SRT", ".srt")]
    subtitles = subtitles or next((path for path in beside if path.is_file()), None)
    if subtitles is None:
        if asked_for:
            raise EdgedetError(f"{video} has no SRT file beside it. Name one with --telemetry.")
        return None
    try:
        telemetry = Telemetry(subtitles, **given)
        telemetry.check()
    except EdgedetError as error:
        explained = _with_options(str(error), given)
        if asked_for:
            raise EdgedetError(explained) from error
        log.warning("%s Going on without positions.", explained)
        return None
    return Positions(telemetry)


def _with_options(message: str, given: Mapping[str, float | None]) -> str:
    """The reader names what is missing as Python's keywords."""
    cause, state, missing = message.rpartition("state: ")
    for name in given if state else ():
        missing = missing.replace(name, f"--{name.replace('_', '-')}")
    return cause + state + missing
