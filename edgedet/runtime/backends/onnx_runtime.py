"""ONNX Runtime on the CPU."""

from __future__ import annotations

import os

import numpy as np
import onnxruntime

from edgedet.contract import LEAST_LOGIT
from edgedet.errors import EdgedetError
from edgedet.parallel import usable_cores
from edgedet.runtime.lane import SparseNetwork

_FATAL_ONLY = 4


class OnnxRuntime(SparseNetwork):
    name = "onnxruntime"

    def __init__(self, graph: bytes, threads: int | None = None, *, fuse_int8: bool = True) -> None:
        """Without `fuse_int8`, Q/DQ pairs only round: full-range weights could overflow on x86."""
        onnxruntime.disable_telemetry_events()  # in case the host program imported it first
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # errors arrive as exceptions
        options.intra_op_num_threads = threads or _threads_if_confined()
        # Idle workers would otherwise spin, burning power and starving the host's own work.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "0" if fuse_int8 else "1")
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base class
            raise EdgedetError(
                f"ONNX Runtime {onnxruntime.__version__} cannot load the graph: {error}. "
                "Upgrade onnxruntime, or export the model again."
            ) from error
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]
        optional = self._session.get_overridable_initializers()
        self._skips_boxes = any(each.name == LEAST_LOGIT for each in optional)

    def __call__(self, pixels: np.ndarray, least_logit: float = -np.inf) -> list[np.ndarray]:
        inputs = {self._input: pixels}
        if self._skips_boxes:
            inputs[LEAST_LOGIT] = np.array(least_logit, np.float32)
        try:
            return self._session.run(self._outputs, inputs)
        except Exception as error:
            raise EdgedetError(
                f"ONNX Runtime failed on this frame: {error}. Free memory, or export again."
            ) from error


def _threads_if_confined() -> int:
    """Left alone (0), ONNX Runtime takes every physical core, even those barred to this process."""
    return 0 if usable_cores() == os.cpu_count() else usable_cores()
