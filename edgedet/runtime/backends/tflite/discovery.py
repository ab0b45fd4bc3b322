"""Finding Edge TPUs that work. A mismatched libedgetpu segfaults, so a child tries first."""

from __future__ import annotations

import ctypes.util
import importlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Sequence

from edgedet import jetson
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tflite.interpreter import import_interpreter

LIBRARY = {"darwin": "libedgetpu.1.dylib", "win32": "edgetpu.dll"}.get(
    sys.platform, "libedgetpu.so.1"
)
# A USB Accelerator changes its name once it has been sent its firmware.
_USB_IDS = {("1a6e", "089a"), ("18d1", "9302")}
_PROBE_SECONDS = 120
_ON_CPU = 'device="cpu" (--device cpu) runs without it, slowly.'


@dataclass(frozen=True)
class Found:
    devices: list[str]
    versions: str


def find_tpus(wanted: Sequence[str] = (), model: bytes = b"") -> Found:
    """All that can be opened, or exactly those `wanted`. Each kind of failure has its message."""
    package = importlib.import_module(import_interpreter().__name__.split(".")[0])
    facts, ending = _probe(package.__name__, wanted, model)
    runtime = f"{package.__name__} {getattr(package, '__version__', 'of unknown version')}"
    versions = f"libedgetpu ({facts.get('version', 'version unknown')}) with {runtime}"
    if "missing" in facts:
        raise EdgedetError(
            f"The Edge TPU's library does not load ({facts['missing']}). Install libedgetpu, "
            f"built for {runtime}. {_ON_CPU}"
        )
    if "finished" not in facts or "refused" in facts:
        raise EdgedetError(
            f"The pair {versions} does not work: {facts.get('refused', ending).rstrip('.')}. "
            "Install a libedgetpu and a TFLite that were built from one TensorFlow version."
        )
    if not facts["devices"] or len(facts["devices"]) < len(wanted):
        raise _no_device([device for device in wanted if device not in facts["devices"]])
    return Found(facts["devices"], versions)


def has_library() -> bool:
    """Even one that is broken. It is only looked for here, never loaded."""
    variables = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH")
    folders = [part for name in variables for part in os.environ.get(name, "").split(os.pathsep)]
    on_a_path = any(os.path.exists(Path(folder, LIBRARY)) for folder in folders if folder)  # noqa: PTH110
    return on_a_path or ctypes.util.find_library("edgetpu") is not None


def attached() -> list[str]:
    """What Linux lists, whether or not it can be opened."""
    on_usb = [
        folder
        for folder in jetson.ROOT.glob("sys/bus/usb/devices/*")
        if tuple(jetson.read_system_file(folder / name) for name in ("idVendor", "idProduct"))
        in _USB_IDS
    ]
    return ["USB"] * len(on_usb) + ["PCIe"] * len(list(jetson.ROOT.glob("dev/apex_*")))


def _probe(package: str, wanted: Sequence[str], model: bytes) -> tuple[dict[str, Any], str]:
    """What the child reported, and how it ended."""
    try:
        child = subprocess.run(
            [sys.executable, Path(__file__).with_name("probe.py"), package, LIBRARY, *wanted],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            input=model,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise EdgedetError(
            "The Edge TPU does not answer. Unplug it and plug it in again, or restart the board."
        ) from error
    facts: dict[str, Any] = {}
    for line in child.stdout.splitlines():
        if line.startswith(b"{"):
            facts.update(json.loads(line))
    last = child.stderr.decode(errors="replace").strip().splitlines()[-1:]
    return facts, " ".join([f"it crashed with exit code {child.returncode}", *last])


def _no_device(absent: list[str]) -> EdgedetError:
    which = f"the Edge TPU {', '.join(absent)}" if absent else "any Edge TPU"
    seen = attached()
    if seen:
        return EdgedetError(
            f"Cannot open {which}, though there is one on {' and '.join(seen)}. Stop any program "
            "that uses it, and join the group plugdev (USB) or apex (PCIe)."
        )
    return EdgedetError(
        f"Cannot find {which}. Plug it in, with a data cable and enough power; a container needs "
        f"/dev/bus/usb or /dev/apex_0. {_ON_CPU}"
    )
