"""Video files, cameras, GStreamer pipelines and network streams."""

from __future__ import annotations

import re
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np

from edgedet.errors import EdgedetError

_TIMEOUT_MS = 5000
_SECRETS = re.compile(
    r"(?<=://)[^/\s]*?:\S*(?=@)|(?<=\?)\S+|(?<=user-pw=)\S+|(?<=password=)\S+|(?<=passphrase=)\S+"
)


class VideoSource:
    """`str` of it is safe to print: it has no password."""

    def __init__(self, source: str | int | Path) -> None:
        self._text = str(source)
        self.is_file = Path(self._text).is_file() if len(self._text) < 256 else False
        self._is_pipeline = not self.is_file and " ! " in self._text
        self._is_url = not self.is_file and not self._is_pipeline and "://" in self._text
        is_camera = self._text.isdecimal() or self._text.startswith("/dev/")
        if not (self.is_file or self._is_pipeline or self._is_url or is_camera):
            raise EdgedetError(
                f"{self} does not exist. Give a video, a camera's number, a URL or a pipeline."
            )

    def __str__(self) -> str:
        return self._text if self.is_file else _SECRETS.sub("***", self._text)

    @contextmanager
    def opened(self) -> Iterator[cv2.VideoCapture]:
        capture = self._open()
        try:
            if not capture.isOpened():
                remedy = (
                    "Copy or convert it again."
                    if self.is_file
                    else "Check that it is connected, and not in use."
                )
                raise EdgedetError(f"{self} cannot be opened as video. {remedy}")
            yield capture
        finally:
            capture.release()

    def _open(self) -> cv2.VideoCapture:
        if self.is_file:
            return cv2.VideoCapture(str(Path(self._text).absolute()))
        if self._is_url:
            limits = [
                cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
                _TIMEOUT_MS,
                cv2.CAP_PROP_READ_TIMEOUT_MSEC,
                _TIMEOUT_MS,
            ]
            return cv2.VideoCapture(self._text, cv2.CAP_FFMPEG, limits)
        if self._is_pipeline:
            if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
                raise EdgedetError(
                    "This OpenCV has no GStreamer. Use JetPack's or your system's own."
                )
            return cv2.VideoCapture(self._text, cv2.CAP_GSTREAMER)
        return (
            cv2.VideoCapture(int(self._text))
            if self._text.isdecimal()
            else cv2.VideoCapture(self._text)
        )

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
            raise EdgedetError(f"{self} opens but gives no frames. Check that it plays elsewhere.")
        return frames
