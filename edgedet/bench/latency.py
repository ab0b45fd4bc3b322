"""Timing detectors from a decoded frame to boxes."""

from __future__ import annotations

import itertools
from dataclasses import astuple
from time import perf_counter
from typing import Iterator, Sequence

import numpy as np

from edgedet.runtime.detector import Detector

_ROUNDS = 10


def measure(
    detectors: Sequence[Detector], frames: Sequence[np.ndarray], seconds: float
) -> list[dict[str, float]]:
    """Detectors take turns, for `seconds` each in all, so that a slow spell hits them alike."""
    streams = [itertools.cycle(frames) for _ in detectors]
    samples: list[list[tuple[float, ...]]] = [[] for _ in detectors]
    for number in range(1 + _ROUNDS):
        for detector, stream, timings in zip(detectors, streams, samples):
            turn = _take_turn(detector, stream, seconds / _ROUNDS)
            if number:  # the first round warms up
                timings += turn
    return [_summarise(1000 * np.array(timings)) for timings in samples]


def _take_turn(
    detector: Detector, frames: Iterator[np.ndarray], seconds: float
) -> list[tuple[float, ...]]:
    timings: list[tuple[float, ...]] = []
    deadline = perf_counter() + seconds
    while not timings or perf_counter() < deadline:
        frame, started = next(frames), perf_counter()
        _, stages = detector.timed(frame)
        timings.append((perf_counter() - started, *astuple(stages)))
    return timings


def _summarise(milliseconds: np.ndarray) -> dict[str, float]:
    total, prepare, network, decode = np.median(milliseconds, 0).tolist()
    return {
        "frames": len(milliseconds),
        "fps": 1000 / float(milliseconds[:, 0].mean()),
        "latency_ms": total,
        "latency_p95_ms": float(np.percentile(milliseconds[:, 0], 95)),
        "prepare_ms": prepare,
        "network_ms": network,
        "decode_ms": decode,
    }
