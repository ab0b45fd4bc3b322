"""Which device runs a bundle: any bundle opens at a desk, and none slows down quietly in flight."""

from __future__ import annotations

import logging
import platform
import re
import sys

from edgedet import jetson
from edgedet.bundle import Bundle
from edgedet.errors import EdgedetError, is_installed

log = logging.getLogger(__name__)

# For each backend, a pattern for its devices and the same in words.
_DEVICES = {
    "onnxruntime": ("cpu", "cpu"),
    "tensorrt": ("cpu|cuda|dla[01]", "cuda, dla0, dla1 or cpu"),
    "tflite": (
        r"cpu|tpu|usb|pci|(usb|pci|):\d+(,(usb|pci|):\d+)*",
        "tpu (all of them), usb:0, pci:0, a list such as usb:0,usb:1, or cpu",
    ),
}


def choose_device(bundle: Bundle, device: str | None) -> str:
    if bundle.backend not in _DEVICES:
        raise EdgedetError(f"This edgedet cannot run the target '{bundle.target}'. Upgrade it.")
    pattern, in_words = _DEVICES[bundle.backend]
    device = device or _default_device(bundle)
    names = str(device).split(",")
    if not re.fullmatch(pattern, str(device)) or len(set(names)) < len(names):
        raise EdgedetError(
            f"This bundle is for the {bundle.target} target, which has no device {device!r}. "
            f"Give {in_words}."
        )
    return device


def _default_device(bundle: Bundle) -> str:
    board = jetson.find_board()
    if bundle.backend == "onnxruntime":
        if board:
            log.warning(
                "This bundle leaves the GPU idle. `edgedet export --target %s` makes one for it.",
                board.target,
            )
        return "cpu"
    may_fly = board or (sys.platform == "linux" and platform.machine() == "aarch64")
    if bundle.backend == "tensorrt":
        accelerator, library, present = "cuda", "TensorRT", is_installed("tensorrt")
    else:
        from edgedet.runtime.backends.tflite.discovery import attached, has_library

        accelerator, library, present = "tpu", "libedgetpu", bool(attached()) or has_library()
    if may_fly or present:
        return accelerator
    log.warning("There is no %s here, so this %s bundle runs on the CPU.", library, bundle.target)
    return "cpu"
