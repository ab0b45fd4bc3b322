"""Timing one detector for one turn, from a decoded frame to boxes."""

from __future__ import annotations

import itertools
import math
from array import array
from dataclasses import dataclass
from time import perf_counter, sleep
from typing import Iterator

import numpy as np

from edgedet.bench.conditions import State, read_state
from edgedet.runtime.detector import Detector

_STEADY_WITHIN = 0.03
_STEADY_BLOCKS = 3
_BLOCK_SECONDS = 0.1


@dataclass(frozen=True)
class Turn:
    start: float
    end: float
    milliseconds: np.ndarray
    """A row for each frame: in all, then preparing, the network and decoding."""
    states: tuple[State, State]

    @property
    def fps(self) -> float:
        return len(self.milliseconds) / (self.end - self.start)


def take_turn(
    detector: Detector,
    frames: Iterator[np.ndarray],
    seconds: float,
    lead_in: float,
    fps: float | None,
) -> Turn:
    """The untimed `lead_in` lets caches, clocks and power sensors forget the turn before."""
    before = read_state()
    _run(detector, frames, lead_in, fps)
    start, timings = perf_counter(), _run(detector, frames, seconds, fps)
    end = perf_counter()
    return Turn(start, end, 1000 * np.reshape(timings, (-1, 4)), (before, read_state()))


def _run(
    detector: Detector, frames: Iterator[np.ndarray], seconds: float, fps: float | None
) -> array[float]:
    """At least one frame. Paced, it ends with the last frame's slot, whose rest is part of it."""
    timings, start = array("d"), perf_counter()
    slots = max(1, round(seconds * fps)) if fps else math.inf
    for number in itertools.count(1):
        frame, started = next(frames), perf_counter()
        stages = detector.timed(frame)[1]
        finished = perf_counter()
        timings.extend((finished - started, stages.prepare, stages.network, stages.decode))
        if fps:
            sleep(max(0, start + number / fps - finished))
        if number >= slots or finished - start >= seconds:
            break
    return timings


def warm_up(detector: Detector, frame: np.ndarray, most_seconds: float) -> bool:
    """Until successive spells agree. Returns whether they did."""
    deadline, medians = perf_counter() + most_seconds, []
    while True:
        timings = _run(detector, itertools.repeat(frame), _BLOCK_SECONDS, None)
        medians.append(np.median(timings[::4]))
        recent = medians[-_STEADY_BLOCKS:]
        steady = len(recent) == _STEADY_BLOCKS and max(recent) <= (1 + _STEADY_WITHIN) * min(recent)
        if steady or perf_counter() >= deadline:
            return bool(steady)


def stream_for(
    detector: Detector, frames: Iterator[np.ndarray], seconds: float
) -> tuple[int, float]:
    """Flat out, with frames overlapping where the device allows: their count and seconds."""
    start = perf_counter()
    timely = itertools.takewhile(lambda _: perf_counter() - start < seconds, frames)
    count = sum(1 for _ in detector.stream(itertools.chain([next(frames)], timely)))
    return count, perf_counter() - start
