"""Small-object detectors for drones, from PyTorch to the board that flies them."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

from edgedet.errors import EdgedetError
from edgedet.version import __version__

if TYPE_CHECKING:
    from edgedet.field.dji.photos import photo_pose
    from edgedet.field.dji.subtitles import Telemetry
    from edgedet.field.pose import Pose
    from edgedet.runtime.detections import Detections
    from edgedet.runtime.detector import Detector

__all__ = [
    "Detections",
    "Detector",
    "EdgedetError",
    "Pose",
    "Telemetry",
    "__version__",
    "photo_pose",
]
_HOMES = {
    "Detections": "runtime.detections",
    "Detector": "runtime.detector",
    "Pose": "field.pose",
    "Telemetry": "field.dji.subtitles",
    "photo_pose": "field.dji.photos",
}

# ONNX Runtime reports usage to its makers unless this is set before anything imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Load NumPy and OpenCV on first use, so that `edgedet --help` need not wait for them."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"edgedet.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'edgedet' has no attribute {name!r}")
