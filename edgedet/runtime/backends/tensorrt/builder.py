"""Building a serialised engine from an ONNX graph."""

from __future__ import annotations

import logging
import threading
import time
from concurrent.futures import Future, wait
from typing import Any

from edgedet import jetson
from edgedet.contract import KEEP_FP32
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tensorrt.cuda import Cuda
from edgedet.runtime.backends.tensorrt.library import create, logger, take_errors, version_of

log = logging.getLogger(__name__)

# The board's CPU shares this memory, and the builder needs much of its own beside the workspace.
_WORKSPACE_SHARE = 0.25
_LEAST_WORKSPACE, _MOST_WORKSPACE = 64 << 20, 1 << 30
_HEARTBEAT_SECONDS = 20


def build_plan(trt: Any, cuda: Cuda, graph: bytes, precision: str, dla_core: int | None) -> bytes:
    """Builds on another thread, so that this one can report progress and hear Ctrl-C."""
    plan: Future[bytes] = Future()

    def work() -> None:
        try:
            with cuda.current():
                built = _build(trt, graph, precision, dla_core, _usable_bytes(cuda))
        except Exception as error:
            plan.set_exception(error)
        else:
            plan.set_result(built)

    started = time.monotonic()
    threading.Thread(target=work, name="engine build", daemon=True).start()
    while wait([plan], _HEARTBEAT_SECONDS).not_done:
        log.warning("Still building the engine, after %.0f s.", time.monotonic() - started)
    return plan.result()


def _usable_bytes(cuda: Cuda) -> int:
    """On a Jetson, CUDA counts the file cache as used, though Linux gives it up when asked."""
    return max(cuda.free_bytes(), jetson.available_bytes() if jetson.find_board() else 0)


def _build(trt: Any, graph: bytes, precision: str, dla_core: int | None, free_bytes: int) -> bytes:
    builder = create(trt, "Builder")
    flags = trt.NetworkDefinitionCreationFlag
    network = builder.create_network(
        1 << int(flags.EXPLICIT_BATCH) if version_of(trt) < (10,) else 0
    )
    parser = trt.OnnxParser(network, logger(trt))
    if not parser.parse(graph):
        reasons = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise EdgedetError(
            f"TensorRT {trt.__version__} cannot read the graph: {reasons}. "
            "Upgrade edgedet and export the model again."
        )

    config = builder.create_builder_config()
    workspace = min(max(int(free_bytes * _WORKSPACE_SHARE), _LEAST_WORKSPACE), _MOST_WORKSPACE)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)  # which has half precision's 10 bits
    elif hasattr(trt.BuilderFlag, "FP16"):  # from version 11, the graph's own types decide
        _allow_low_precision(trt, network, config, precision)
    if dla_core is not None:
        if dla_core >= builder.num_DLA_cores:
            raise EdgedetError(
                f"This GPU has {builder.num_DLA_cores} DLA cores, so no dla{dla_core}. "
                'Use device="cuda".'
            )
        config.default_device_type = trt.DeviceType.DLA
        config.DLA_core = dla_core
        config.set_flag(trt.BuilderFlag.GPU_FALLBACK)

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise EdgedetError(
            f"TensorRT {trt.__version__} could not build the engine ({take_errors()}). "
            "Close other programs or add swap, or export at a smaller --size."
        )
    return bytes(plan)


def _allow_low_precision(trt: Any, network: Any, config: Any, precision: str) -> None:
    config.set_flag(trt.BuilderFlag.FP16)
    if precision == "int8":
        config.set_flag(trt.BuilderFlag.INT8)
    for layer in map(network.get_layer, range(network.num_layers)):
        if KEEP_FP32 in layer.name and layer.get_output(0).dtype == trt.float32:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)
            config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
