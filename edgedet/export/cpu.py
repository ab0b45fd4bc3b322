"""The CPU target's choices, made by timing: the precision, and whether to add OpenVINO."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Mapping

import numpy as np

from edgedet.errors import EdgedetError, is_installed
from edgedet.export.gate import Candidate, Gate
from edgedet.export.logit_shift import without_shift
from edgedet.runtime.backends.open_vino import OpenVino
from edgedet.runtime.lane import Network, for_cells_above

_FEWEST_CALLS, _MOST_CALLS, _TURN_SECONDS = 4, 12, 0.3
# A smaller gain is within timing noise, and not worth a loss of precision or a slower start.
WORTHWHILE_SPEED_UP = 1.15


@dataclass(frozen=True)
class Timed:
    candidate: Candidate
    milliseconds: float
    """On the faster back end."""
    for_openvino: Candidate | None = None
    """Has passed the gate too."""


def time_on_each_back_end(gate: Gate, passed: list[Candidate]) -> dict[str, Timed]:
    """By precision."""
    rivals = {each.precision: _for_openvino(gate, each) for each in passed}
    networks = {
        (each.precision, False): for_cells_above(gate.settings.confidence, each.network)
        for each in passed
    }
    networks.update({(name, True): rival.network for name, rival in rivals.items() if rival})
    times, timed = _milliseconds(networks, gate.settings.size), {}
    for candidate in passed:
        precision, rival = candidate.precision, rivals[candidate.precision]
        own, other = times[precision, False], times.get((precision, True), np.inf)
        timed[precision] = Timed(candidate, own)
        if rival and own > WORTHWHILE_SPEED_UP * other:
            rival = _compared(gate, rival)
            if not gate.faults(rival, OpenVino.name):
                note = (
                    f"In OpenVINO, where installed, it takes {other:.1f} ms against {own:.1f}: "
                    f"{rival.comparison.summary()}."
                )
                timed[precision] = Timed(replace(candidate, notes=[note]), other, rival)
    return timed


def _for_openvino(gate: Gate, candidate: Candidate) -> Candidate | None:
    """Not yet gated."""
    try:
        return _lowered(gate, candidate, 0) if is_installed("openvino") else None
    except EdgedetError:  # ONNX Runtime's graph has passed, and serves
        return None


def _lowered(gate: Gate, candidate: Candidate, shift: float) -> Candidate:
    profile = replace(gate.profile, precisions=gate.profile.for_openvino)
    model = without_shift(gate.float_graph, shift)
    graph = profile.lower(model, candidate.precision, candidate.ranges or {}).SerializeToString()
    return replace(candidate, graph=graph, network=OpenVino(graph), shift=shift)


def _compared(gate: Gate, rival: Candidate) -> Candidate:
    def attempt(shift: float) -> Candidate:
        lowered = _lowered(gate, rival, shift) if shift else rival
        return replace(lowered, comparison=gate.compare(lowered.network))

    return gate.unshifted(attempt, OpenVino.name) if rival.precision == "int8" else attempt(0)


def _milliseconds(
    networks: Mapping[tuple[str, bool], Network], size: tuple[int, int]
) -> dict[tuple[str, bool], float]:
    """In two unbroken turns each, since one library's idle threads slow another's first calls."""
    pixels, times = np.zeros((1, *size[::-1], 3), np.uint8), dict.fromkeys(networks, np.inf)
    for key, network in [*networks.items(), *reversed(list(networks.items()))]:
        moments = [time.perf_counter()]
        for calls in range(1, _MOST_CALLS + 1):
            network(pixels)
            moments.append(time.perf_counter())
            if calls >= _FEWEST_CALLS and moments[-1] - moments[0] > _TURN_SECONDS:
                break
        times[key] = min(times[key], 1000 * float(np.diff(moments).min()))
    return times
