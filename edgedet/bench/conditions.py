"""What a figure was measured on, and in what state: versions, clocks, heat and throttling."""

from __future__ import annotations

import platform
import re
import sys
from dataclasses import dataclass
from typing import Any, Iterable, Sequence

from edgedet import jetson
from edgedet.jetson import read_system_file, read_system_number
from edgedet.version import __version__

_LIBRARIES = (
    "onnxruntime",
    "openvino",
    "tensorrt",
    "tflite_runtime",
    "ai_edge_litert",
    "numpy",
    "cv2",
)
_COUNTERS = {
    "over-current": "sys/class/hwmon/hwmon*/oc?_event_cnt",
    "CPU temperature": "sys/devices/system/cpu/cpu*/thermal_throttle/*_throttle_count",
}
# The low bits of `vcgencmd get_throttled`, which hold now and not since booting.
_PI_FLAGS = ("under-voltage", "frequency cap", "throttled", "soft temperature limit")
_SLOWS_A_CLOCK = re.compile("freq|throttle|balanced|processor", re.IGNORECASE)
_GPU = re.compile(r"gpu|ga10b|gv11b|gp10b")


def describe_machine() -> dict[str, Any]:
    board, cpu = (
        jetson.find_board(),
        re.search(r"model name\s*: (.+)", read_system_file("proc/cpuinfo")),
    )
    loaded = {name: sys.modules[name] for name in _LIBRARIES if sys.modules.get(name)}
    return {
        "machine": read_system_file("proc/device-tree/model")
        or (cpu[1] if cpu else platform.machine()),
        "power_mode": jetson.power_mode(),
        "versions": {
            "edgedet": __version__,
            "python": platform.python_version(),
            "system": board.release_name if board else platform.platform(),
            **{name: getattr(module, "__version__", None) for name, module in loaded.items()},
        },
    }


@dataclass(frozen=True)
class State:
    cpu_mhz: float | None
    gpu_mhz: float | None
    temperature_c: float | None
    active: dict[str, bool]
    """Whether each thing that can slow a clock is doing so."""
    events: dict[str, int]


def read_state() -> State:
    """Call it straight after the load, before clocks and temperatures fall."""
    root = jetson.ROOT

    def highest(files: Iterable[Any], unit: float) -> float | None:
        values = [value / unit for value in map(read_system_number, files) if value and value > 0]
        return max(values, default=None)

    cpu_mhz = highest(root.glob("sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq"), 1e3)
    gpus = (f / "cur_freq" for f in root.glob("sys/class/devfreq/*") if _GPU.search(f.name))
    zones = root.glob("sys/class/thermal/thermal_zone*")
    sensors = (zone / "temp" for zone in zones if "PMIC" not in read_system_file(zone / "type"))
    gpu_mhz, temperature = highest(gpus, 1e6), highest(sensors, 1e3)
    stated = re.findall(r"cpu MHz\s*: ([\d.]+)", read_system_file("proc/cpuinfo"))
    counters = {name: list(root.glob(pattern)) for name, pattern in _COUNTERS.items()}
    events = {
        name: sum(read_system_number(f) or 0 for f in files)
        for name, files in counters.items()
        if files
    }
    return State(
        cpu_mhz or max(map(float, stated), default=None), gpu_mhz, temperature, _active(), events
    )


def _active() -> dict[str, bool]:
    active: dict[str, bool] = {}
    for device in jetson.ROOT.glob("sys/class/thermal/cooling_device*"):
        kind = read_system_file(device / "type")
        if _SLOWS_A_CLOCK.search(kind):
            active[kind] = active.get(kind) or bool(read_system_number(device / "cur_state"))
    if "Raspberry" in read_system_file("proc/device-tree/model"):
        flags = re.search("=0x([0-9a-f]+)", jetson.ask_program("vcgencmd", "get_throttled"))
        if flags:
            active.update(
                (name, bool(int(flags[1], 16) >> bit & 1)) for bit, name in enumerate(_PI_FLAGS)
            )
    return active


def throttling(spans: Sequence[tuple[State, State]]) -> list[str] | None:
    """The causes seen between each pair of states; None where the machine does not say."""
    if not any(after.active or after.events for _, after in spans):
        return None
    causes = {name for _, after in spans for name, active in after.active.items() if active}
    for before, after in spans:
        causes |= {
            name for name, count in after.events.items() if count > before.events.get(name, count)
        }
    return sorted(causes)
