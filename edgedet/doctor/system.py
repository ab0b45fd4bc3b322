"""The board, its release, its power mode and its sensors."""

from __future__ import annotations

import platform
import re
import shutil
import subprocess
from typing import Iterator

import cv2

from edgedet import jetson
from edgedet.doctor.finding import Finding
from edgedet.version import __version__

_SENSORS = "sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*"
_NO_POWER_READINGS = "Detection works without it. Run as root, or give the container --privileged."


def check_system(board: jetson.Board | None) -> Iterator[Finding]:
    machine = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    yield Finding("edgedet", "ok", f"{__version__} on {machine}")
    if board is None:
        yield Finding("Board", "absent", "not a Jetson")
        return
    yield Finding("Board", "ok", f"{board.model}; export with --target {board.target}")
    yield from (_jetpack(board), _opencv(), _power_mode(), _sensors())


def _jetpack(board: jetson.Board) -> Finding:
    if board.jetpack:
        return Finding("JetPack", "ok", f"{board.jetpack} ({board.release_name})")
    remedy = "Detection runs if TensorRT works. `edgedet board-test` checks it in full."
    return Finding("JetPack", "warning", f"{board.release_name} is untested", remedy)


def _opencv() -> Finding:
    if re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        return Finding("OpenCV", "ok", f"{cv2.__version__} with GStreamer")
    return Finding(
        "OpenCV",
        "warning",
        f"{cv2.__version__} has no GStreamer, which CSI cameras need",
        "To use JetPack's own, run: pip uninstall opencv-python opencv-python-headless",
    )


def _power_mode() -> Finding:
    try:
        answer = subprocess.run(
            ["nvpmodel", "-q"], capture_output=True, errors="replace", timeout=10
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        answer = ""
    mode = re.search(r"Power Mode: (.+)\s+(\d+)", answer)
    if mode:
        return Finding("Power mode", "ok", f"{mode[1].strip()} (mode {mode[2]})")
    return Finding("Power mode", "warning", "unknown", "Run `sudo nvpmodel -q` on the host.")


def _sensors() -> Finding:
    rails = [
        jetson.read_system_file(label)
        for monitor in sorted(jetson.ROOT.glob(_SENSORS))
        for channel in (1, 2, 3)
        for label in [monitor / f"in{channel}_label"]
        if jetson.read_system_file(monitor / f"curr{channel}_input")
    ]
    rails = [rail for rail in rails if rail not in ("", "NC")]
    tegrastats = "tegrastats is " + ("present" if shutil.which("tegrastats") else "missing")
    if rails:
        return Finding("Power sensors", "ok", f"{', '.join(rails)}; {tegrastats}")
    return Finding("Power sensors", "warning", f"none readable; {tegrastats}", _NO_POWER_READINGS)
