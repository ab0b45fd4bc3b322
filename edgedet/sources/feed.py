"""What every source of a stream offers: frames, each with its place in time."""

from __future__ import annotations

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Generator, Iterator, NamedTuple, TypeVar

import numpy as np

Item = TypeVar("Item")

USUAL_RATE = 30.0
"""Frames a second, for a source that declares none."""


class Captured(NamedTuple):
    """`StreamResult` describes the fields."""

    pixels: np.ndarray
    number: int
    seconds: float | None = None
    captured_at: float | None = None
    dropped: int = 0
    gap: float = 0.0


class Feed:
    """Every frame of something that can wait for its reader."""

    is_live = False

    def __init__(
        self,
        frames: Iterator[Captured],
        *,
        rate: float | None = None,
        length: int | None = None,
        may_run_ahead: bool = False,
    ) -> None:
        self._frames = frames
        self.may_run_ahead = may_run_ahead
        """False where frames would age, or the caller's own code makes them."""
        self.rate, self.length = rate, length
        self.closed = False

    def next_frame(self) -> Captured | None:
        """Waits for it. None at the end."""
        return next(self._frames, None)

    def would_wait(self) -> bool:
        """Whether the next frame has yet to be taken by the camera."""
        return False

    def stop(self) -> None:
        """Ends the frames. Safe from any thread, and in a signal handler."""
        self.closed = True
        self._frames = iter(())

    def close(self) -> None:
        """Also gives the camera a moment to be released."""
        self.stop()


def read_ahead(items: Iterator[Item], depth: int = 2) -> Generator[Item, None, None]:
    """The same items, none of which may be None, made in another thread while the caller works."""
    pool = ThreadPoolExecutor(1, "edgedet-ahead")
    try:
        pending = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(wait=False)
