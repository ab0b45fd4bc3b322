"""Ours and Ultralytics' behind one call, each loaded in a process of its own."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# The peer and its back ends install packages and report usage unless told not to.
PEER_ENVIRONMENT = {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_VERBOSE": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "CI": "true",  # OpenVINO and NNCF send nothing from CI
}


@dataclass(frozen=True)
class Loaded:
    detect: Callable[[Any], Any]
    """From a decoded BGR frame, or a path, to the library's own result. This is what is timed."""
    arrays: Callable[[Any], tuple[Any, Any]]
    """A result's boxes and confidences."""
    network_ms: Callable[[Any], float]


@dataclass(frozen=True)
class Contender:
    name: str
    model: str
    ours: bool

    def load(self, *, for_scoring: bool = False) -> Loaded:
        """With default settings; `for_scoring` only lowers the threshold and lifts any cap."""
        if self.ours:
            from edgedet import Detector

            detector = Detector(self.model, confidence=0.001 if for_scoring else None)
            return Loaded(
                detector.timed,
                lambda result: (result[0].xyxy, result[0].confidence),
                lambda result: 1000 * result[1].network,
            )

        os.environ.update(PEER_ENVIRONMENT)
        from ultralytics import YOLO

        model = YOLO(self.model, task="detect")
        options = {"conf": 0.001, "max_det": 10_000} if for_scoring else {}
        return Loaded(
            lambda frame: model(frame, device="cpu", verbose=False, **options)[0],
            lambda result: (result.boxes.xyxy.numpy(), result.boxes.conf.numpy()),
            lambda result: result.speed["inference"],
        )
