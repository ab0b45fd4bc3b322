"""A desktop or server GPU, through the NVIDIA driver's management library."""

from __future__ import annotations

import ctypes
import sys
from typing import Any, Iterator

from edgedet.bench.power.meter import Meter, NoPowerError, Reading

LIBRARY = "nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1"
_GPU_SENSOR, _GRAPHICS_CLOCK = 0, 0


class Nvml(Meter):
    """Adds up every GPU, since its numbering need not be CUDA's."""

    name = "nvml"
    scope = "the GPU cards"
    silence = "no GPU reports its power"
    rank = 3

    def covers(self, device: str) -> bool:
        return device == "cuda"

    def read(self) -> Iterator[Reading]:
        try:
            nvml = ctypes.CDLL(LIBRARY)
        except OSError:
            raise NoPowerError(f"{LIBRARY} is not installed") from None
        status = nvml.nvmlInit_v2()
        if status:
            raise NoPowerError(f"it fails to start, with status {status}")
        try:
            gpus = [ctypes.c_void_p() for _ in range(_ask(nvml.nvmlDeviceGetCount_v2) or 0)]
            gpus = [
                g
                for n, g in enumerate(gpus)
                if not nvml.nvmlDeviceGetHandleByIndex_v2(n, ctypes.byref(g))
            ]
            for _ in self.ticks():
                yield _reading(nvml, gpus)
        finally:
            nvml.nvmlShutdown()


def _reading(nvml: ctypes.CDLL, gpus: list[ctypes.c_void_p]) -> Reading:
    def highest(function: Any, which: int) -> int | None:
        return max(filter(None, (_ask(function, gpu, which) for gpu in gpus)), default=None)

    milliwatts = {f"GPU {n}": _ask(nvml.nvmlDeviceGetPowerUsage, gpu) for n, gpu in enumerate(gpus)}
    return Reading(
        {name: value / 1000 for name, value in milliwatts.items() if value},
        highest(nvml.nvmlDeviceGetTemperature, _GPU_SENSOR),
        highest(nvml.nvmlDeviceGetClockInfo, _GRAPHICS_CLOCK),
    )


def _ask(function: Any, *arguments: object) -> int | None:
    answer = ctypes.c_uint()
    return None if function(*arguments, ctypes.byref(answer)) else answer.value
