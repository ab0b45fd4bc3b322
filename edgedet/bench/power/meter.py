"""What every meter shares: a thread that gathers readings on the benchmark's own clock."""

from __future__ import annotations

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Iterator, Mapping

INTERVAL_SECONDS = 0.2
_FIRST_READING_SECONDS = 6.0
_MOST_FRUITLESS_READINGS = 10

_TOTALS = ("VDD_IN", "POM_5V_IN", "VIN")
# Not connected; and on AGX Orin, already part of VIN_SYS_5V0.
_NEVER_ADDED = ("NC", "VDDQ_VDD2_1V8AO")


class NoPowerError(Exception):
    """Power cannot be measured; the message is a clause saying why."""


@dataclass(frozen=True)
class Reading:
    rails: Mapping[str, float]
    """The watts of those rails that add up to the whole."""
    temperature_c: float | None = None
    gpu_mhz: float | None = None

    @property
    def watts(self) -> float:
        return sum(self.rails.values())


def rails_to_add(rails: Mapping[str, float]) -> dict[str, float]:
    """A module's input rail already holds all the others."""
    total = {name: rails[name] for name in _TOTALS if name in rails}
    return total or {name: watts for name, watts in rails.items() if name not in _NEVER_ADDED}


class Meter:
    name = ""
    scope = ""
    """What its watts include."""
    silence = "it gives no readings"
    built_in = True
    """Whether it is made with no arguments, and so can be tried unasked."""
    rank = 100
    """The lowest that works is used."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, Reading]] = []
        self.fault: str | None = None
        """Why the readings ended."""
        self._stopping = threading.Event()

    def covers(self, device: str) -> bool:
        return True

    def read(self) -> Iterator[Reading]:
        """Runs in the meter's thread until it is told to stop. May raise `NoPowerError`."""
        raise NotImplementedError

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Holds whatever `read` needs. Leaving it must end `read`."""
        yield

    def ticks(self, interval: float = INTERVAL_SECONDS) -> Iterator[None]:
        while not self._stopping.wait(interval):
            yield

    @contextmanager
    def running(self) -> Iterator[None]:
        """Raises `NoPowerError` unless a first reading comes."""
        settled = threading.Event()
        thread = threading.Thread(target=self._gather, args=[settled], name=self.name, daemon=True)
        try:
            with self.opened():
                thread.start()
                settled.wait(_FIRST_READING_SECONDS)
                if not self.readings:
                    raise NoPowerError(self.fault or self.silence)
                try:
                    yield
                finally:
                    self._stopping.set()  # first, so that our ending it is not noted as a fault
        finally:
            self._stopping.set()
            if thread.is_alive():
                thread.join(2)

    def _gather(self, settled: threading.Event) -> None:
        try:
            for number, reading in enumerate(self.read()):
                if reading.watts > 0:  # a running machine never draws nothing
                    self.readings.append((perf_counter(), reading))
                if self.readings or number >= _MOST_FRUITLESS_READINGS:
                    settled.set()
        except (NoPowerError, OSError) as fault:
            self.fault = None if self._stopping.is_set() else str(fault)
        finally:
            settled.set()
