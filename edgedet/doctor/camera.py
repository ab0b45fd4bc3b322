"""Whether a source gives usable frames, and whether the disk can take its recording."""

from __future__ import annotations

import shutil
import tempfile
import threading
import time
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np

from edgedet.doctor.finding import Finding
from edgedet.errors import EdgedetError
from edgedet.predict.durable import DurableFile
from edgedet.predict.recorder import RESERVE_BYTES
from edgedet.sources.feed import USUAL_RATE, Captured, Feed
from edgedet.sources.images import encode_jpeg
from edgedet.sources.opening import open_feed
from edgedet.sources.recorded import is_cut_short
from edgedet.sources.video import OPEN_SECONDS, VideoSource

# Long enough for a camera to settle its exposure.
WATCH_SECONDS = 2.0
_FILE_FRAMES = 10
_BLANK_DEVIATION = 3
_FLIGHT_MINUTES = 45
_TRIAL_BYTES = 8_000_000


def check_camera_and_disk(source: str | None, output: Path | None) -> Iterator[Finding]:
    bytes_a_second = None
    if source is not None:
        try:
            finding, bytes_a_second = _camera(source)
        except EdgedetError as error:
            finding = Finding.of_error("Camera", error)
        yield finding
    try:
        yield _disk(output or Path.cwd(), bytes_a_second)
    except EdgedetError as error:
        yield Finding.of_error("Disk", error)


def _camera(source: str) -> tuple[Finding, float]:
    video = VideoSource(source)
    if video.path and is_cut_short(video.path):
        raise EdgedetError(f"{video} is cut short. Copy it again.")
    feed = open_feed(source)
    try:
        first, last = _watch(video, feed)
    finally:
        feed.close()
    rate = last.number / last.seconds if last.seconds else feed.rate or USUAL_RATE
    height, width = last.pixels.shape[:2]
    detail = f"{video} gives {width}x{height} at {rate:.0f} FPS"
    if cv2.meanStdDev(last.pixels)[1].max() < _BLANK_DEVIATION:
        remedy = "Take the lens cap off, and check the exposure and the cable."
        finding = Finding("Camera", "fault", f"{detail}, but the picture is blank", remedy)
    elif feed.is_live and np.array_equal(first.pixels, last.pixels):
        remedy = "Move the camera while this runs. If the warning stays, restart the camera."
        finding = Finding("Camera", "warning", f"{detail}, but the picture is frozen", remedy)
    elif feed.is_live and feed.rate and rate < feed.rate / 2:
        remedy = "Give it more light, a smaller size or a faster link."
        finding = Finding("Camera", "warning", f"{detail}, not {feed.rate:.0f}", remedy)
    else:
        finding = Finding("Camera", "ok", detail)
    return finding, len(encode_jpeg(last.pixels)) * rate


def _watch(video: VideoSource, feed: Feed) -> tuple[Captured, Captured]:
    """The first frame and the last of a short spell."""
    first = last = feed.next_frame()
    timer = threading.Timer(WATCH_SECONDS + OPEN_SECONDS / 2, feed.stop)
    timer.start()
    try:
        while frame := feed.next_frame():
            last = frame
            enough = (frame.seconds or 0) >= WATCH_SECONDS
            if frame.gap or (enough if feed.is_live else frame.number >= _FILE_FRAMES):
                break
    finally:
        timer.cancel()
    if first is None or last is None:
        raise video.no_frames()
    if feed.closed or last.gap:
        raise EdgedetError(f"{video} stopped sending frames. Check the camera and its link.")
    return first, last


def _disk(output: Path, bytes_a_second: float | None) -> Finding:
    folder = next(path for path in (output.absolute(), *output.absolute().parents) if path.exists())
    room = shutil.disk_usage(folder).free - RESERVE_BYTES
    if room <= 0:
        raise EdgedetError(f"{folder} is too full to record. Free some space, or give another -o.")
    speed = _writing_speed(folder)
    detail = f"{folder} has {room / 1e9:.1f} GB free and takes {speed / 1e6:.0f} MB/s"
    if bytes_a_second is None:
        return Finding("Disk", "ok", detail)
    minutes = room / bytes_a_second / 60
    detail += f"; video needs {bytes_a_second / 1e6:.1f} MB/s, so it holds {minutes:.0f} minutes"
    if minutes < _FLIGHT_MINUTES:
        return Finding("Disk", "warning", detail, "Free some space, or predict with --no-draw.")
    if speed < bytes_a_second:
        return Finding("Disk", "warning", detail, "Video would skip frames. Use a faster disk.")
    return Finding("Disk", "ok", detail)


def _writing_speed(folder: Path) -> float:
    """Bytes a second, all the way to the disk."""
    content = np.random.default_rng(0).bytes(_TRIAL_BYTES)
    try:
        with tempfile.TemporaryDirectory(prefix=".edgedet-", dir=folder) as scratch:
            started = time.perf_counter()
            file = DurableFile(Path(scratch, "trial"))
            try:
                file.append(content)
            finally:
                file.close()
            return _TRIAL_BYTES / (time.perf_counter() - started)
    except OSError as error:
        raise EdgedetError(
            f"{folder} cannot be written: {error.strerror}. Give -o a folder that can."
        ) from error
