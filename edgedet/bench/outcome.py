"""What a benchmark found, and the tables in which the terminal and the page both show it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Iterator

from edgedet.bench.decide import Row, label

_TABLES = {
    "Speed": {
        "device": "",
        "fps": ".1f",
        "throughput_fps": ".1f",
        "latency_ms": ".2f",
        "latency_p95_ms": ".2f",
        "latency_p99_ms": ".2f",
    },
    "Stages and start": {
        "backend": "",
        "tiles": "d",
        "prepare_ms": ".2f",
        "network_ms": ".2f",
        "decode_ms": ".2f",
        "cold_start_s": ".2f",
        "peak_memory_mb": ".0f",
    },
    "Power": {
        "watts": ".2f",
        "idle_watts": ".2f",
        "joules_per_frame": ".4f",
        "joules_per_frame_above_idle": ".4f",
        "fps_per_watt": ".1f",
    },
    "Accuracy": {
        "map50": ".3f",
        "pytorch_map50": ".3f",
        "map50_95": ".3f",
        "pytorch_map50_95": ".3f",
        "count_mae": ".2f",
        "pytorch_count_mae": ".2f",
    },
    "Conditions": {"cpu_mhz": ".0f", "gpu_mhz": ".0f", "temperature_c": ".1f", "throttling": ""},
    "Front and budget": {"latency_front": "", "energy_front": "", "faults": ""},
}


@dataclass
class Outcome:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    disagreements: list[Any] = field(default_factory=list)
    """For each row measured now: its frames for the page, or why there are none."""

    def tables(self) -> Iterator[tuple[str, list[dict[str, str]]]]:
        """Each table that has something to say, as text, less its empty columns."""
        for title, formats in _TABLES.items():
            first = next(iter(formats))
            if title in ("Power", "Accuracy") and all(row.get(first) is None for row in self.rows):
                continue
            shown = [
                key for key in formats if any(row.get(key) not in (None, []) for row in self.rows)
            ]
            if shown and (title != "Front and budget" or len(self.rows) > 1):
                yield (
                    title,
                    [
                        {
                            "model": label(row),
                            **{key: _cell(row, key, formats[key]) for key in shown},
                        }
                        for row in self.rows
                    ],
                )

    def remarks(self) -> list[str]:
        """Each once."""
        return list(dict.fromkeys(line for row in self.rows for line in _remarks(row)))


def _cell(row: Row, key: str, spec: str) -> str:
    value = row.get(key)
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return "; ".join(value) or "none"
    interval = (row.get("latency_intervals") or {}).get(key)
    return format(value, spec) + (
        f" ({interval[0]:{spec}}-{interval[1]:{spec}})" if interval else ""
    )


def _remarks(row: Row) -> Iterator[str]:
    name = label(row)
    yield f"Timed on {row.get('machine')}, on {row['frame_size']} frames ({row.get('source')})."
    if row.get("meter"):
        rails = " + ".join(row["rails"])
        yield f"Power is that of {row['power_scope']}, from {row['meter']}: {rails}."
    if row.get("power_unavailable"):
        yield f"Power is unavailable. {row['power_unavailable']}."
    if row["map50"] is not None and row.get("pytorch_images"):
        where = f"{row['pytorch_images']} photos at {row['pytorch_size']}"
        yield f"PyTorch's figures were recorded at export, on {where}."
    if row.get("keeps_pace") is False:
        yield f"{name} cannot keep up {row['paced_fps']:g} FPS."
    if row.get("steady") is False:
        yield f"{name} did not settle while warming up; the machine may be busy."
    if row.get("picked"):
        how = f" Make it with: {row['export_command']}" if row.get("export_command") else ""
        yield f"Picked {name}, the most accurate within the budget.{how}"
