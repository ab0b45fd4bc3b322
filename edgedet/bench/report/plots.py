"""The page's plots."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgedet.bench.decide import Row, label

_STAGES = {"prepare_ms": "Preparing", "network_ms": "Network", "decode_ms": "Decoding"}
_FRONTS = {
    "latency_ms": ("latency_front", "Median latency (ms)"),
    "joules_per_frame": ("energy_front", "Joules a frame"),
}
_OVER_TIME = {"fps": "FPS", "watts": "Watts", "temperature_c": "Temperature (°C)"}


def plots(rows: Sequence[Row]) -> Iterator[tuple[str, Figure]]:
    for cost, (front, axis) in _FRONTS.items():
        placed = [row for row in rows if row[front] is not None]
        if len(placed) > 1:
            yield f"Accuracy against {axis[0].lower()}{axis[1:]}", _front(placed, cost, front, axis)
    yield "Where a frame's time goes", _stages(rows)
    soaked = [row for row in rows if row.get("soak")]
    if soaked:
        yield "The soak over time", _soak(soaked)


def _name(row: Row) -> str:
    return label(row)[-60:].replace("$", r"\$").lstrip("_")  # Matplotlib gives both a meaning


def _tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _front(rows: Sequence[Row], cost: str, front: str, axis: str) -> Figure:
    figure = Figure(figsize=(9, max(3.6, 0.25 * len(rows))), layout="constrained")
    axes = figure.subplots()
    best = sorted((row[cost], row["map50_95"]) for row in rows if row[front])
    axes.step(*zip(*best), where="post", color="0.6", linestyle="--", label="The front")
    for number, row in enumerate(rows):
        marker = "*" if row.get("picked") else "osD^v"[number // 10 % 5]
        name = _name(row) + (" (picked)" if row.get("picked") else "")
        axes.plot(
            row[cost], row["map50_95"], marker, markersize=16 if marker == "*" else 8, label=name
        )
    axes.set(xlabel=axis, ylabel="mAP50-95", xlim=(0, None))
    axes.margins(y=0.1)
    figure.legend(loc="outside right upper", frameon=False, fontsize=9)
    _tidy(axes)
    return figure


def _stages(rows: Sequence[Row]) -> Figure:
    figure = Figure(figsize=(9, 1.3 + 0.32 * len(rows)), layout="constrained")
    axes, left = figure.subplots(), np.zeros(len(rows))
    for key, name in _STAGES.items():
        widths = np.array([row.get(key) or 0 for row in rows])
        axes.barh(range(len(rows)), widths, left=left, height=0.6, label=name)
        left += widths
    axes.set_yticks(range(len(rows)), [_name(row) for row in rows])
    axes.set(xlabel="Median milliseconds", ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    _tidy(axes)
    return figure


def _soak(rows: Sequence[Row]) -> Figure:
    keys = [
        key for key in _OVER_TIME if any(m[key] is not None for row in rows for m in row["soak"])
    ]
    figure = Figure(figsize=(9, 1 + 1.8 * len(keys)), layout="constrained")
    panels = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
    for axes, key in zip(panels, keys):
        for row in rows:
            values = np.array([[m["seconds"] / 60, m[key]] for m in row["soak"]], float)
            axes.plot(*values.T, ".-", label=_name(row) if key == keys[0] else None)
        axes.set(ylabel=_OVER_TIME[key], ylim=(0, 1.15 * axes.get_ylim()[1]))
        _tidy(axes)
    panels[-1].set_xlabel("Minutes")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure
