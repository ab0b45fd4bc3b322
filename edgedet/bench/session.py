"""One benchmark: the entrants take turns, under one meter."""

from __future__ import annotations

import itertools
import time
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from edgedet.bench.cold_start import measure_cold_start
from edgedet.bench.entrants import Entrant
from edgedet.bench.power import MeterChoice, open_meter
from edgedet.bench.power.energy import PowerLog
from edgedet.bench.power.meter import Meter
from edgedet.bench.timing import Turn, stream_for, take_turn, warm_up
from edgedet.progress import progress
from edgedet.runtime.detector import Detector

_TURNS = 10
_SOAK_TURNS = 60
_LONGEST_WARM_UP_SECONDS = 10
# Sensors average over many samples, so they need longer turns and time to settle.
_METERED_TURN_SECONDS, _SETTLING_SECONDS, _IDLE_SECONDS = 2.5, 0.6, 3.0
_STREAMING_SHARE = 0.3


@dataclass(frozen=True)
class Plan:
    seconds: float
    """Timed, for each entrant."""
    fps: float | None = None
    soak: bool = False
    """Each entrant runs unbroken, so that it heats up as in flight."""
    meter: MeterChoice | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """For `Detector`."""


@dataclass
class Run:
    """All that is measured of one entrant."""

    entrant: Entrant
    facts: dict[str, Any] = field(default_factory=dict)
    turns: list[Turn] = field(default_factory=list)
    streamed: list[tuple[int, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Power:
    meter: Meter
    idle: tuple[float, float]


def measure(
    entrants: Sequence[Entrant], frames: Sequence[np.ndarray], plan: Plan, scratch: Path
) -> tuple[list[Run], Power | str | None]:
    """With the power readings, or why there are none, if the plan asks for them."""
    runs = [Run(entrant) for entrant in entrants]
    np.save(scratch / "frame.npy", frames[0])
    for run in runs:
        with Detector(run.entrant.bundle, **plan.options) as detector:  # builds any engine
            run.facts = _describe(detector, frames[0])
        run.facts.update(
            measure_cold_start(run.entrant.bundle, plan.options, scratch / "frame.npy")
        )

    devices = {run.facts["device"] for run in runs}
    with ExitStack() as stack:
        bench = _Bench(runs, frames, plan, stack)
        meter = stack.enter_context(open_meter(plan.meter, devices)) if plan.meter else None
        power = _measure_idle(meter, plan.seconds) if isinstance(meter, Meter) else meter
        bench.take_turns(PowerLog(meter).interval if isinstance(meter, Meter) else None)
    return runs, power


def _describe(detector: Detector, frame: np.ndarray) -> dict[str, Any]:
    return {
        "backend": detector.backend,
        "device": detector.device,
        "precision": detector.precision,
        "size": "{}x{}".format(*detector.settings.size),
        "frame_size": "{1}x{0}".format(*frame.shape),
        "tiles": detector(frame).tiles,
    }


def _measure_idle(meter: Meter, seconds: float) -> Power:
    """With the models loaded, and before any has warmed the machine."""
    time.sleep(_SETTLING_SECONDS)
    start, readings = time.perf_counter(), len(meter.readings)
    time.sleep(min(_IDLE_SECONDS, seconds))
    while (
        len(meter.readings) < readings + 2
        and not meter.fault
        and time.perf_counter() < start + 2 * _IDLE_SECONDS
    ):
        time.sleep(0.05)
    return Power(meter, (start, time.perf_counter()))


class _Bench:
    def __init__(
        self, runs: list[Run], frames: Sequence[np.ndarray], plan: Plan, stack: ExitStack
    ) -> None:
        self._runs, self._frames, self._plan = runs, frames, plan
        self._cycles = [itertools.cycle(frames) for _ in runs]
        # An Edge TPU serves one detector at a time, so several are opened for each turn.
        on_tpu = [run.facts["backend"] == "tflite" and run.facts["device"] != "cpu" for run in runs]
        self._held = [
            None if tpu and sum(on_tpu) > 1 else stack.enter_context(self._open(run))
            for run, tpu in zip(runs, on_tpu)
        ]

    def take_turns(self, meter_interval: float | None) -> None:
        plan, numbers = self._plan, range(len(self._runs))
        shortest = max(
            _METERED_TURN_SECONDS if meter_interval is not None else 0, 1.0 if plan.soak else 0
        )
        most = _SOAK_TURNS if plan.soak else _TURNS
        count = int(np.clip(plan.seconds // shortest, 1, most)) if shortest else most
        seconds = max(plan.seconds / count, 2.5 * (meter_interval or 0))
        lead_in = seconds / 10 if meter_interval is None else max(_SETTLING_SECONDS, meter_interval)

        order = sorted([*numbers] * count) if plan.soak else [*numbers] * count
        with progress("Timing") as report:
            for done, number in enumerate(order):
                run, cycle = self._runs[number], self._cycles[number]
                report(done / len(order), run.entrant.model)
                with self._detector(number) as detector:
                    if not run.turns:
                        limit = min(plan.seconds, _LONGEST_WARM_UP_SECONDS)
                        run.facts["steady"] = warm_up(detector, self._frames[0], limit)
                    if not (plan.soak and run.turns):
                        spell = min(_STREAMING_SHARE * seconds, 1)
                        run.streamed.append(stream_for(detector, cycle, spell))
                    settle = 0 if plan.soak and run.turns else lead_in
                    run.turns.append(take_turn(detector, cycle, seconds, settle, plan.fps))

    def _open(self, run: Run) -> Detector:
        return Detector(run.entrant.bundle, **self._plan.options)

    @contextmanager
    def _detector(self, number: int) -> Iterator[Detector]:
        held = self._held[number]
        with nullcontext(held) if held else self._open(self._runs[number]) as detector:
            yield detector
