"""OpenVINO on the CPU, for the bundles that carry a graph for it."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

import numpy as np

from edgedet.errors import EdgedetError

_CONVERTER = "openvino.tools.ovc"


class OpenVino:
    name = "openvino"

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",  # or it would choose BF16 where there is any
            "INFERENCE_NUM_THREADS": threads or 0,
            "ENABLE_CPU_PINNING": False,  # the host program needs those cores too
        }
        try:
            core = _import_without_telemetry().Core()
            model = core.compile_model(core.read_model(graph), "CPU", options)
            self._request = model.create_infer_request()
        except (ImportError, RuntimeError) as error:
            raise EdgedetError(
                f"OpenVINO cannot load the graph: {error}. Upgrade openvino, or export again."
            ) from error

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        try:
            return list(self._request.infer([pixels], share_inputs=True).values())
        except RuntimeError as error:
            raise EdgedetError(
                f"OpenVINO failed on this frame: {error}. Free memory, or export again."
            ) from error


def _import_without_telemetry() -> ModuleType:
    """Its converter reports usage when imported, so that waits until a host program asks for it."""
    if "openvino" in sys.modules:
        return importlib.import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = importlib.import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]

    def when_asked(name: str) -> object:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return importlib.import_module(_CONVERTER).convert_model

    openvino.__getattr__ = when_asked  # type: ignore[method-assign]
    return openvino
