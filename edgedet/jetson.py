"""Which Jetson this is, if any, and what the system says of itself."""

from __future__ import annotations

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path("/")

# By Jetson Linux release.
_JETPACKS = {
    **{(35, revision): "5.1" for revision in range(2, 7)},
    (36, 3): "6.0",
    (36, 4): "6.1 or 6.2",
    (36, 5): "6.2",
    (39, 2): "7.2",
}


@dataclass(frozen=True)
class Board:
    model: str
    release: tuple[int, int] | None

    @property
    def target(self) -> str:
        return "xavier-nx" if "Xavier" in self.model else "orin-nano"

    @property
    def jetpack(self) -> str | None:
        """None for a release that the support table lacks."""
        return _JETPACKS.get(self.release) if self.release else None

    @property
    def release_name(self) -> str:
        return "Jetson Linux {}.{}".format(*self.release) if self.release else "This JetPack"


def find_board() -> Board | None:
    """A container may show only one of the two files."""
    model = read_system_file("proc/device-tree/model")
    release = re.search(r"R(\d+) .*REVISION: (\d+)", read_system_file("etc/nv_tegra_release"))
    if not release and not re.search("Jetson|Orin|Xavier", model):
        return None
    return Board(model or "Jetson", (int(release[1]), int(release[2])) if release else None)


def default_target(own: str) -> str:
    """For a model whose own target is `own`: on a Jetson, a CPU bundle would leave the GPU idle."""
    board = find_board()
    return board.target if board and own == "cpu" else own


def power_mode() -> str | None:
    mode = re.search(r"Power Mode: (.+)\s+(\d+)", ask_program("nvpmodel", "-q"))
    return f"{mode[1].strip()} (mode {mode[2]})" if mode else None


def available_bytes() -> int:
    """The memory that programs can have without swapping; 0 if unknown."""
    kilobytes = re.search(r"MemAvailable:\s+(\d+)", read_system_file("proc/meminfo"))
    return int(kilobytes[1]) * 1024 if kilobytes else 0


def ask_program(*command: str) -> str:
    """Empty if it is absent or silent."""
    with suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(command, capture_output=True, errors="replace", timeout=10).stdout
    return ""


def read_system_number(name: str | Path) -> int | None:
    text = read_system_file(name)
    return int(text) if re.fullmatch(r"-?\d+", text) else None


def read_system_file(name: str | Path) -> str:
    """Empty if it is absent or barred."""
    with suppress(OSError, TypeError):  # the latter from a sensor that is switched off
        return (ROOT / name).read_text(encoding="utf-8", errors="replace").strip("\0\n ")
    return ""
