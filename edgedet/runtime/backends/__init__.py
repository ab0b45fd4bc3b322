"""The engines that run a bundle's graph, all under one contract (`pipeline.Network`)."""

from __future__ import annotations

from typing import Protocol, Sequence

import numpy as np

from edgedet.bundle import GRAPH, Bundle
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime


class Backend(Protocol):
    name: str

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]: ...


def open_backend(bundle: Bundle, device: str | None, threads: int | None) -> Backend:
    if bundle.target != "cpu":
        raise EdgedetError(f"This edgedet cannot run the target '{bundle.target}'. Upgrade it.")
    if device not in (None, "cpu"):
        raise EdgedetError(f"This bundle is for the CPU, not for {device!r}. Give device='cpu'.")
    return OnnxRuntime(bundle.members[GRAPH], threads)
