"""Fitting a frame into the network's input, and mapping boxes back."""

from __future__ import annotations

import cv2
import numpy as np

FILL = 114


def fitting_scale(frame_size: tuple[int, int], size: tuple[int, int]) -> float:
    return min(size[0] / frame_size[0], size[1] / frame_size[1])


class Letterbox:
    """Centres frames on one reused canvas. Not safe to share between threads."""

    def __init__(
        self, size: tuple[int, int], canvas: np.ndarray | None = None, *, stretch: bool = False
    ) -> None:
        self._size, self._stretch = size, stretch
        self._canvas = np.empty((1, size[1], size[0], 3), np.uint8) if canvas is None else canvas
        self._lay_out(size)

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        """The frame as a batch of one, valid until the next call."""
        frame_size = frame.shape[1], frame.shape[0]
        if frame_size != self._frame_size:
            self._lay_out(frame_size)
        cv2.resize(frame, self._window.shape[1::-1], dst=self._window)
        return self._canvas

    def to_frame(self, xyxy: np.ndarray) -> np.ndarray:
        """Boxes in the last frame's pixels, clipped to it."""
        return np.minimum(np.maximum((xyxy - self._corner) * self._zoom, 0), self._limit)

    def _lay_out(self, frame_size: tuple[int, int]) -> None:
        scale = fitting_scale(frame_size, self._size)
        width, height = (
            self._size if self._stretch else (max(1, round(side * scale)) for side in frame_size)
        )
        left, top = (self._size[0] - width) // 2, (self._size[1] - height) // 2
        self._canvas.fill(FILL)
        self._frame_size = frame_size
        self._window = self._canvas[0, top : top + height, left : left + width]
        self._corner = np.array([left, top] * 2, np.float32)
        self._limit = np.array(frame_size * 2, np.float32)
        self._zoom = self._limit / np.array([width, height] * 2, np.float32)
