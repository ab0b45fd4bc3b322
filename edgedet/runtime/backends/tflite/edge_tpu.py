"""A compiled model on one or more Edge TPUs."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edgedet.bundle import COMPILED, Bundle
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tflite.discovery import open_tpus
from edgedet.runtime.backends.tflite.worker import Worker, WorkerError
from edgedet.runtime.decode import Quantized
from edgedet.runtime.lane import Accelerator
from edgedet.runtime.selftest import run_self_test

# With two, the host prepares and decodes in one while the TPU works on the other.
_SLOTS = 2


class _Slot(Accelerator):
    def __init__(self, worker: Worker, device: str, size: tuple[int, int]) -> None:
        self._worker, self._device = worker, device
        self.pixels = np.empty((1, size[1], size[0], 3), np.uint8)

    def launch(self) -> None:
        self._outputs = self._worker.ask("run", self._device, self.pixels)

    def wait(self) -> Sequence[Quantized]:
        try:
            return self._outputs()
        except WorkerError as cause:
            raise EdgedetError(
                f"The Edge TPU {self._device} failed on this frame ({cause}). It may be unplugged, "
                "too hot or short of power; check it, and make a new Detector."
            ) from None


class EdgeTpus:
    """Each has passed the bundle's self-test."""

    def __init__(self, bundle: Bundle, wanted: Sequence[str]) -> None:
        if COMPILED not in bundle.members:
            raise EdgedetError(
                "This bundle is uncompiled, so it would leave the Edge TPU idle. On x86-64 Linux "
                "with edgetpu_compiler, run: edgedet export BUNDLE -o BUNDLE. "
                'device="cpu" (--device cpu) runs it as it is, slowly.'
            )
        settings = bundle.settings
        worker, found = open_tpus(wanted, bundle.members[COMPILED], settings.strides)
        self.close = worker.close
        try:
            self.slots = [_Slot(worker, device, settings.size) for device in found.devices * _SLOTS]
            for slot in self.slots[: len(found.devices)]:
                run_self_test(slot, bundle)
        except BaseException:
            self.close()
            raise
