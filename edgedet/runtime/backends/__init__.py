"""The engines that run a bundle's graph, all under one contract (`lane.Network`)."""

from __future__ import annotations

import logging
import platform
import sys
from dataclasses import dataclass
from typing import Callable, Sequence

from edgedet import jetson
from edgedet.bundle import GRAPH, Bundle
from edgedet.errors import EdgedetError, choices_hint, is_installed
from edgedet.runtime.lane import Network
from edgedet.runtime.selftest import run_self_test

log = logging.getLogger(__name__)

_DEVICES = {"onnxruntime": ("cpu",), "tensorrt": ("cuda", "dla0", "dla1", "cpu")}


@dataclass(frozen=True)
class Backend:
    name: str
    device: str
    networks: Sequence[Network]
    """Copies that can work at the same time."""
    close: Callable[[], None] = lambda: None


def open_backend(bundle: Bundle, device: str | None, threads: int | None) -> Backend:
    """What it returns has passed the bundle's self-test."""
    device = choose_device(bundle, device)
    if device != "cpu":
        from edgedet.runtime.backends.tensorrt.engines import open_engine

        engine = open_engine(bundle, device)
        return Backend("tensorrt", device, engine.contexts, engine.close)

    from edgedet.runtime.backends.onnx_runtime import OnnxRuntime

    fuse_int8 = bundle.backend == OnnxRuntime.name
    network = OnnxRuntime(bundle.members[GRAPH], threads, fuse_int8=fuse_int8)
    run_self_test(network, bundle)
    return Backend(network.name, device, [network])


def choose_device(bundle: Bundle, device: str | None) -> str:
    if bundle.backend not in _DEVICES:
        raise EdgedetError(f"This edgedet cannot run the target '{bundle.target}'. Upgrade it.")
    devices = _DEVICES[bundle.backend]
    device = device or _default_device(bundle)
    if device not in devices:
        raise EdgedetError(
            f"This bundle is for the {bundle.target} target, which has no device {device!r}. "
            f"{choices_hint(device, devices)}"
        )
    return device


def _default_device(bundle: Bundle) -> str:
    """Any bundle opens at a desk, and none slows down quietly in flight."""
    board = jetson.find_board()
    if bundle.backend == "onnxruntime":
        if board:
            log.warning(
                "This bundle leaves the GPU idle. `edgedet export --target %s` makes one for it.",
                board.target,
            )
        return "cpu"
    may_be_a_board = sys.platform == "linux" and platform.machine() == "aarch64"
    if board or may_be_a_board or is_installed("tensorrt"):
        return "cuda"
    log.warning("There is no TensorRT here, so this %s bundle runs on the CPU.", bundle.target)
    return "cpu"
