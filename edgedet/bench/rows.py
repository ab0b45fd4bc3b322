"""A benchmark's rows. Whatever was not measured is None."""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np

from edgedet.bench import conditions
from edgedet.bench.power.energy import PowerLog
from edgedet.bench.power.meter import NoPowerError
from edgedet.bench.session import Plan, Power, Run
from edgedet.bench.statistics import summarise
from edgedet.bench.timing import Turn
from edgedet.bundle import REMEDY, read_bundle
from edgedet.data.dataset import Dataset
from edgedet.files import refusing_damage
from edgedet.metrics.evaluate import evaluate

_ACCURACY = ("map50", "map50_95", "count_mae")
_POWER = """watts idle_watts joules_per_frame joules_per_frame_above_idle fps_per_watt meter
power_scope rails power_unavailable"""
_KEEPS_PACE = 0.99


def make_row(
    run: Run, plan: Plan, power: Power | str | None, dataset: Dataset | None, source: str
) -> dict[str, Any]:
    turns = run.turns
    speed = summarise(np.concatenate([turn.milliseconds for turn in turns]))
    fps = speed["frames"] / sum(turn.end - turn.start for turn in turns)
    streamed, streaming_seconds = np.sum(run.streamed, 0).tolist()
    log = PowerLog(power.meter) if isinstance(power, Power) else None
    watts = _power(run, fps, power, log)
    covering = log if isinstance(power, Power) and power.meter.covers(run.facts["device"]) else None
    timeline = [_moment(turn, turns[0].start, covering) for turn in turns]
    return {
        "model": run.entrant.model,
        **run.facts,
        "source": source,
        "fps": fps,
        "paced_fps": plan.fps,
        "keeps_pace": fps >= _KEEPS_PACE * plan.fps if plan.fps else None,
        "throughput_fps": streamed / streaming_seconds,
        **speed,
        **watts,
        **_accuracy(run, plan, dataset),
        "cpu_mhz": _over(np.median, (moment["cpu_mhz"] for moment in timeline)),
        "gpu_mhz": _over(np.median, (moment["gpu_mhz"] for moment in timeline)),
        "temperature_c": _over(np.max, (moment["temperature_c"] for moment in timeline)),
        "throttling": conditions.throttling([turn.states for turn in turns]),
        **conditions.describe_machine(),
        "export_command": run.entrant.export_command,
        "soak": timeline if plan.soak else None,
    }


def _over(statistic: Any, values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(statistic(known)) if known else None


def _power(run: Run, fps: float, power: Power | str | None, log: PowerLog | None) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(_POWER.split())
    if not isinstance(power, Power) or log is None:
        return {**row, "power_unavailable": power}
    meter = power.meter
    try:
        if not meter.covers(run.facts["device"]):
            raise NoPowerError(f"it measures only {meter.scope}")
        watts = log.watts([(turn.start, turn.end) for turn in run.turns])
    except NoPowerError as reason:
        return {**row, "power_unavailable": f"{meter.name}: {reason}"}
    idle = _watts_if_covered(log, power.idle)
    return {
        **row,
        "watts": watts,
        "idle_watts": idle,
        "joules_per_frame": watts / fps,
        "joules_per_frame_above_idle": idle and (watts - idle) / fps,
        "fps_per_watt": fps / watts,
        "meter": meter.name,
        "power_scope": meter.scope,
        "rails": list(log.rails),
    }


def _watts_if_covered(log: PowerLog, window: tuple[float, float]) -> float | None:
    try:
        return log.watts([window])
    except NoPowerError:
        return None


def _moment(turn: Turn, origin: float, log: PowerLog | None) -> dict[str, Any]:
    state = turn.states[1]
    readings = log.during(turn.start, turn.end) if log else []
    return {
        "seconds": turn.end - origin,
        "fps": turn.fps,
        "latency_ms": float(np.median(turn.milliseconds[:, 0])),
        "watts": _watts_if_covered(log, (turn.start, turn.end)) if log else None,
        "temperature_c": _over(np.max, [state.temperature_c, *(r.temperature_c for r in readings)]),
        "cpu_mhz": state.cpu_mhz,
        "gpu_mhz": _over(np.median, (r.gpu_mhz for r in readings)) or state.gpu_mhz,
    }


def _accuracy(run: Run, plan: Plan, dataset: Dataset | None) -> dict[str, Any]:
    """PyTorch's figures are those recorded at export, on that export's photos."""
    path, options = run.entrant.bundle, plan.options
    scores = (
        evaluate(str(path), dataset, device=run.facts["device"], tile=options.get("tile"))
        if dataset
        else {}
    )
    with refusing_damage(path, REMEDY):
        record = dict(read_bundle(path).parity["pytorch"] or {})
    recorded = record.get("reference_scores") or {}
    return {
        **{name: scores.get(name) for name in (*_ACCURACY, "count_bias", "images")},
        **{f"pytorch_{name}": recorded.get(name) for name in _ACCURACY},
        "pytorch_images": record["images"] if recorded else None,
        "pytorch_size": "{}x{}".format(*record["size"]) if recorded else None,
    }
