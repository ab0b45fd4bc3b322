"""How the whole picture moved between two frames, as a 2x3 matrix of shift, turn and zoom."""

from __future__ import annotations

import cv2
import numpy as np

STILL = np.eye(2, 3)

_THUMBNAIL_SIDE = 320
_CORNERS = 80
_LEAST_AGREEING = 8
_MOST_VOTERS = 64


def moved(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    return points @ motion[:, :2].T + motion[:, 2]


class OpticalFlow:
    """Follows corners from one frame's thumbnail to the next."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    def measure(self, frame: np.ndarray | None, guess: np.ndarray) -> np.ndarray | None:
        """None without two frames, or if too few corners agree, as over water."""
        previous, self._previous = self._previous, None if frame is None else _thumbnail(frame)
        current = self._previous
        if frame is None or previous is None or current is None or previous.shape != current.shape:
            return None
        corners = cv2.goodFeaturesToTrack(previous, _CORNERS, 0.02, _THUMBNAIL_SIDE / 24)
        if corners is None or len(corners) < _LEAST_AGREEING:
            return None
        corners = corners[:, 0]
        zoom = np.divide(frame.shape[1::-1], current.shape[::-1])
        motion = _follow(previous, current, corners, moved(corners * zoom, guess) / zoom, zoom)
        if motion is None:  # a jerk or a gap, too far for the flow to find by itself
            window = cv2.createHanningWindow(current.shape[::-1], cv2.CV_32F)
            shift, _ = cv2.phaseCorrelate(previous.astype("f4"), current.astype("f4"), window)
            motion = _follow(previous, current, corners, corners + shift, zoom)
        return motion


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    shrink = min(1.0, _THUMBNAIL_SIDE / max(frame.shape[:2]))
    width, height = (max(2, round(side * shrink)) for side in frame.shape[1::-1])
    # Averaging a whole 4K frame is slow, and sampling it alone would alias.
    sampled = cv2.resize(frame, (2 * width, 2 * height))
    return cv2.pyrDown(cv2.cvtColor(sampled, cv2.COLOR_BGR2GRAY))


def _follow(
    previous: np.ndarray,
    current: np.ndarray,
    corners: np.ndarray,
    expected: np.ndarray,
    zoom: np.ndarray,
) -> np.ndarray | None:
    arrived, status, _ = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        corners,
        expected.astype(np.float32),
        winSize=(13, 13),
        maxLevel=2,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    followed = status.ravel() > 0
    least = max(_LEAST_AGREEING, followed.sum() / 3)
    return _fit(corners[followed] * zoom, arrived[followed] * zoom, float(zoom.max()), least)


def _fit(before: np.ndarray, after: np.ndarray, slack: float, least: float) -> np.ndarray | None:
    if len(before) < least:
        return None
    motion, agreeing = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=slack)
    return motion if motion is not None and agreeing.sum() >= least else None


def from_objects(
    before: np.ndarray, after: np.ndarray, side: float, guess: np.ndarray
) -> np.ndarray:
    """The motion that most objects' centres share; among equals, the one nearest the guess."""
    if not len(before) or not len(after):
        return guess
    before = before[:: 1 + len(before) // _MOST_VOTERS]
    offsets = after - moved(before, guess)[:, None]
    voter, target = np.nonzero(np.abs(offsets).max(2) < 8 * side)
    if not len(voter):
        return guess
    offsets = offsets[voter, target]
    nearest = np.argsort(np.linalg.norm(offsets, axis=1))[: 8 * _MOST_VOTERS]
    voter, target, offsets = voter[nearest], target[nearest], offsets[nearest]
    as_points = offsets[:, 0] + 1j * offsets[:, 1]
    agrees = np.abs(as_points[:, None] - as_points) < side / 3
    votes = agrees.sum(1)
    # Rows of plants look the same one plant along, so a narrow lead does not count.
    winners = agrees[np.argmax(votes >= 0.8 * votes.max())]
    shift = np.median(offsets[winners], 0)
    if winners.sum() < min(3, len(before), len(after)):
        return guess
    fitted = _fit(before[voter[winners]], after[target[winners]], side / 3, _LEAST_AGREEING)
    return guess + np.column_stack([np.zeros((2, 2)), shift]) if fitted is None else fitted
