"""From a meter's readings to the watts of a timed window."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

import numpy as np

from edgedet.bench.power.meter import Meter, NoPowerError, Reading

LONGEST_GAP_SECONDS = 2.5


class PowerLog:
    """A meter's readings so far."""

    def __init__(self, meter: Meter) -> None:
        self._meter, readings = meter, list(meter.readings)
        # A line cut short would lack a rail, and so read too low.
        self.rails = Counter(tuple(reading.rails) for _, reading in readings).most_common(1)[0][0]
        whole = [pair for pair in readings if tuple(pair[1].rails) == self.rails]
        self._times = np.array([time for time, _ in whole])
        self._readings = [reading for _, reading in whole]

    @property
    def interval(self) -> float:
        return float(np.median(np.diff(self._times))) if len(self._times) > 1 else 0.0

    def during(self, start: float, end: float) -> list[Reading]:
        return self._readings[self._rows(start, end)]

    def watts(self, windows: Sequence[tuple[float, float]]) -> float:
        """The energy of all the windows over their length. Raises unless each is covered."""
        return sum(self._joules(*window) for window in windows) / sum(b - a for a, b in windows)

    def _rows(self, start: float, end: float) -> slice:
        return slice(*np.searchsorted(self._times, [start, end], side="right").tolist())

    def _joules(self, start: float, end: float) -> float:
        """Sensors report the recent past, so a reading holds since the one before it.

        The last one holds to the end too, since the next would include what came after.
        """
        rows = self._rows(start, end)
        watts = [reading.watts for reading in self._readings[rows]]
        spans = np.diff([start, *self._times[rows], end])
        if not watts or spans.max() > LONGEST_GAP_SECONDS:
            cause = self._meter.fault or f"it gave no reading for {spans.max():.1f} s"
            raise NoPowerError(f"{cause}, while frames were being timed")
        return float(spans @ [*watts, watts[-1]])
