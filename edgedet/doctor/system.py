"""The board, its release, its power mode and its sensors."""

from __future__ import annotations

import platform
import re
import shutil
from typing import Iterator

import cv2

from edgedet import jetson
from edgedet.bench.power.hwmon import find_sensors, read_rails
from edgedet.doctor.finding import Finding
from edgedet.version import __version__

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
    mode = jetson.power_mode()
    if mode:
        return Finding("Power mode", "ok", mode)
    return Finding("Power mode", "warning", "unknown", "Run `sudo nvpmodel -q` on the host.")


def _sensors() -> Finding:
    rails = read_rails(find_sensors())
    tegrastats = "tegrastats is " + ("present" if shutil.which("tegrastats") else "missing")
    if rails:
        return Finding("Power sensors", "ok", f"{', '.join(rails)}; {tegrastats}")
    return Finding("Power sensors", "warning", f"none readable; {tegrastats}", _NO_POWER_READINGS)
