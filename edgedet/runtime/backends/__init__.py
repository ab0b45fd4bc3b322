"""The engines that run a bundle's graph, all under one contract (`lane.Network`)."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Callable, Sequence

from edgedet.bundle import GRAPH, OPENVINO_GRAPH, TFLITE, Bundle
from edgedet.errors import EdgedetError, is_installed
from edgedet.parallel import usable_cores
from edgedet.runtime.backends.devices import choose_device
from edgedet.runtime.lane import Network
from edgedet.runtime.selftest import run_self_test

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backend:
    name: str
    device: str
    networks: Sequence[Network]
    """Copies that can work at the same time."""
    close: Callable[[], None] = lambda: None


def open_backend(bundle: Bundle, device: str | None, threads: int | None) -> Backend:
    """What it returns has passed the bundle's self-test. Only the library needed is loaded."""
    device = choose_device(bundle, device)
    if device == "cpu":
        faster = _open_vino(bundle, threads)
        if faster:
            return faster
        name, network = _on_cpu(bundle, threads)
        run_self_test(network, bundle)
        return Backend(name, device, [network])
    if bundle.backend == "tflite":
        from edgedet.runtime.backends.tflite.edge_tpu import EdgeTpus

        tpus = EdgeTpus(bundle, [] if device == "tpu" else device.split(","))
        return Backend(bundle.backend, device, tpus.slots, tpus.close)
    from edgedet.runtime.backends.tensorrt.engines import open_engine

    engine = open_engine(bundle, device)
    return Backend(bundle.backend, device, engine.contexts, engine.close)


def _open_vino(bundle: Bundle, threads: int | None) -> Backend | None:
    if OPENVINO_GRAPH not in bundle.members or not is_installed("openvino"):
        return None
    from edgedet.runtime.backends.open_vino import OpenVino

    try:
        network = OpenVino(bundle.members[OPENVINO_GRAPH] or bundle.members[GRAPH], threads)
        run_self_test(network, bundle)
    except EdgedetError as error:
        log.warning("Using ONNX Runtime, which is slower, since OpenVINO fails here. %s", error)
        return None
    return Backend(OpenVino.name, "cpu", [network])


def _on_cpu(bundle: Bundle, threads: int | None) -> tuple[str, Network]:
    if bundle.backend == "tflite":
        from edgedet.runtime.backends.tflite.interpreter import Interpreter

        model, strides = bundle.members[TFLITE], bundle.settings.strides
        return bundle.backend, Interpreter(model, strides, threads=threads or usable_cores())
    from edgedet.runtime.backends.onnx_runtime import OnnxRuntime

    fuse_int8 = bundle.backend == OnnxRuntime.name
    return OnnxRuntime.name, OnnxRuntime(bundle.members[GRAPH], threads, fuse_int8=fuse_int8)
