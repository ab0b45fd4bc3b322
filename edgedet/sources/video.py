"""Video files, cameras, GStreamer pipelines and network streams."""

from __future__ import annotations

import logging
import os
import re
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np

from edgedet.errors import EdgedetError
from edgedet.parallel import usable_cores
from edgedet.sources.passwords import silence_native_logs, without_passwords

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"}
    | {".flv", ".wmv", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"}
    | {".264", ".265", ".3gp", ".ogv", ".mxf", ".y4m", ".asf", ".insv"}
)
OPEN_SECONDS = 10
"""Long enough to wait for a key frame."""
READ_SECONDS = 5
# Each of FFmpeg's decoding threads holds a frame back.
_LIVE_DECODING_THREADS = 3

_CAMERA = re.compile(
    r"(?:csi:(?://)?(?P<sensor>\d{1,2})|(?P<number>\d{1,3})|(?P<device>/dev/[^@\s]+))"
    r"(?:@(?P<width>\d{2,5})x(?P<height>\d{2,5}))?"
)
_PIPELINE_WITH_AN_END = re.compile(r"filesrc\b|\bnum-buffers\s*=\s*\d|\buri\s*=\s*\W?file:")
_TO_BGR = "videoconvert ! video/x-raw,format=BGR"


class VideoSource:
    """`str` of it is safe to print: it has no password."""

    def __init__(self, source: str | int | os.PathLike[str]) -> None:
        text = self._text = str(source) if isinstance(source, int) else os.fspath(source)
        self.is_file = os.path.isfile(text)  # noqa: PTH113 - pathlib fails on a long pipeline
        self._camera = None if self.is_file else _CAMERA.fullmatch(text)
        self._is_pipeline = not self.is_file and " ! " in text
        self.is_url = not (self._camera or self._is_pipeline) and bool(re.match(r"\w+://", text))
        if not (self.is_file or self._camera or self._is_pipeline or self.is_url):
            raise EdgedetError(
                f"{self} does not exist. Give images, a video, a camera such as 0 or csi:0, "
                "a URL or a GStreamer pipeline."
            )

    def __str__(self) -> str:
        return self._text if self.is_file or self._camera else without_passwords(self._text)

    @property
    def path(self) -> Path | None:
        return Path(self._text) if self.is_file else None

    @property
    def short_name(self) -> str:
        """Fit to name a folder."""
        return self.path.stem if self.path else "camera" if self._camera else "stream"

    @property
    def is_always_live(self) -> bool:
        """A web address may be a camera's or a file's, which only `is_live` can tell."""
        if self._is_pipeline:
            return not _PIPELINE_WITH_AN_END.search(self._text)
        return not (self.is_file or self._text.lower().startswith(("http", "file:", "ftp:")))

    def is_live(self, capture: cv2.VideoCapture) -> bool:
        return self.is_always_live or (self.is_url and capture.get(cv2.CAP_PROP_FRAME_COUNT) <= 1)

    def open(self) -> cv2.VideoCapture:
        """The caller releases it."""
        if str(self) != self._text:
            silence_native_logs()
        capture = self._capture()
        if not capture.isOpened():
            raise EdgedetError(f"{self} cannot be opened as video. {self._remedy()}")
        return capture

    @contextmanager
    def opened(self) -> Iterator[cv2.VideoCapture]:
        capture = self.open()
        try:
            yield capture
        finally:
            capture.release()

    def no_frames(self) -> EdgedetError:
        return EdgedetError(f"{self} opens but gives no frames. Check that it plays elsewhere.")

    def sample(self, count: int) -> list[np.ndarray]:
        """Up to `count` frames: spread over a file, or the next ones from a live source."""
        frames = []
        with self.opened() as capture:
            length = int(capture.get(cv2.CAP_PROP_FRAME_COUNT)) if self.is_file else 0
            for number in range(count):
                if length > 2 * count:
                    capture.set(cv2.CAP_PROP_POS_FRAMES, number * length // count)
                succeeded, frame = capture.read()
                if not succeeded:
                    break
                frames.append(frame)
        if not frames:
            raise self.no_frames()
        return frames

    def _capture(self) -> cv2.VideoCapture:
        if self.path:
            capture = cv2.VideoCapture(str(self.path.absolute()))
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # not every release's default
            return capture
        if self.is_url:
            return _open_url(self._text)
        if self._camera is None:
            return self._open_pipeline(self._text)
        width, height = self._camera["width"], self._camera["height"]
        if self._camera["sensor"]:
            return self._open_pipeline(
                f"nvarguscamerasrc sensor-id={self._camera['sensor']} ! "
                f"video/x-raw(memory:NVMM),width={width or 1920},height={height or 1080} ! "
                "nvvidconv ! video/x-raw,format=BGRx"
            )
        if self._camera["device"]:
            capture = cv2.VideoCapture(self._camera["device"], cv2.CAP_V4L2)
        else:
            capture = cv2.VideoCapture(int(self._camera["number"]))
        if width and capture.isOpened():
            self._ask_for_size(capture, int(width), int(height))
        return capture

    def _open_pipeline(self, pipeline: str) -> cv2.VideoCapture:
        if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise EdgedetError(
                f"{self} needs GStreamer, which this OpenCV lacks. To use JetPack's or your "
                "system's own, run: pip uninstall opencv-python opencv-python-headless"
            )
        if "appsink" not in pipeline:
            pipeline += f" ! {_TO_BGR} ! appsink max-buffers=1 sync=false"
        # OpenCV waits for ever on a pipeline with an unknown element, and ignores Ctrl-C meanwhile.
        opened: list[cv2.VideoCapture] = []
        opener = threading.Thread(
            target=lambda: opened.append(cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)), daemon=True
        )
        opener.start()
        opener.join(OPEN_SECONDS)
        return opened[0] if opened else cv2.VideoCapture()

    def _ask_for_size(self, capture: cv2.VideoCapture, width: int, height: int) -> None:
        # USB 2 carries large frames at full rate only when they are compressed.
        capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        given = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        if given != (width, height):
            log.warning("%s has no such size, and gives %dx%d.", self, *given)

    def _remedy(self) -> str:
        if self.is_file:
            return "It is cut short, or not a video. Copy or convert it again."
        if self.is_url:
            return (
                "Check that the camera is on, the address and the password; "
                "write a password's / ? # and % as %2F %3F %23 and %25."
            )
        if self._is_pipeline:
            return "Try it with gst-launch-1.0, ending in fakesink."
        if self._camera and self._camera["sensor"]:
            return "It needs a Jetson. Check the ribbon cable, and restart nvargus-daemon."
        return "Check that it is connected and not in use, and that you are in the video group."


def frame_rate(capture: cv2.VideoCapture) -> float | None:
    """As the source declares it. Some give their clock's 90 kHz instead."""
    rate = capture.get(cv2.CAP_PROP_FPS)
    return rate if 0 < rate < 1000 else None


def _open_url(url: str) -> cv2.VideoCapture:
    options = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 1000 * OPEN_SECONDS]
    options += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1000 * READ_SECONDS]
    if hasattr(cv2, "CAP_PROP_N_THREADS"):
        options += [cv2.CAP_PROP_N_THREADS, min(usable_cores(), _LIVE_DECODING_THREADS)]
    return cv2.VideoCapture(url, cv2.CAP_FFMPEG, options)
