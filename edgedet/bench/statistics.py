"""Latency percentiles, with intervals."""

from __future__ import annotations

from typing import Any

import numpy as np

_PERCENTILES = {"latency_ms": 50, "latency_p95_ms": 95, "latency_p99_ms": 99}
_BLOCKS = 20
_RESAMPLES = 200
_MOST_IN_A_BLOCK = 500


def summarise(milliseconds: np.ndarray) -> dict[str, Any]:
    """A percentile is null until one frame lies beyond it.

    Slow frames come in spells, so the 95% intervals resample runs of frames and not single ones.
    """
    total = milliseconds[:, 0]
    resampled = None
    if len(total) >= _BLOCKS:
        blocks = total[: len(total) // _BLOCKS * _BLOCKS].reshape(_BLOCKS, -1)
        blocks = blocks[:, :: 1 + blocks.shape[1] // (_MOST_IN_A_BLOCK + 1)]
        picks = np.random.RandomState(0).randint(_BLOCKS, size=(_RESAMPLES, _BLOCKS))
        resampled = blocks[picks].reshape(_RESAMPLES, -1)

    row: dict[str, Any] = {"frames": len(total)}
    intervals: dict[str, Any] = {}
    for name, percent in _PERCENTILES.items():
        row[name] = intervals[name] = None
        if percent == 50 or len(total) * (100 - percent) >= 100:
            row[name] = float(np.percentile(total, percent))
            if resampled is not None:
                low, high = np.percentile(np.percentile(resampled, percent, 1), [2.5, 97.5])
                intervals[name] = [min(float(low), row[name]), max(float(high), row[name])]
    stages = zip(
        ("prepare_ms", "network_ms", "decode_ms"), np.median(milliseconds[:, 1:], 0).tolist()
    )
    return {**row, "latency_intervals": intervals, **dict(stages)}
