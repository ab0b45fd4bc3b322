"""A compiled model on one or more Edge TPUs."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Sequence

import numpy as np

from edgedet.bundle import COMPILED, Bundle
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tflite.discovery import LIBRARY, find_tpus
from edgedet.runtime.backends.tflite.interpreter import Interpreter, import_interpreter
from edgedet.runtime.decode import Quantized
from edgedet.runtime.lane import Accelerator
from edgedet.runtime.selftest import run_self_test

# With two, the host prepares and decodes in one while the TPU works on the other.
_SLOTS = 2


class _Tpu:
    """Invoking blocks, so each TPU has a thread of its own."""

    def __init__(self, bundle: Bundle, device: str) -> None:
        self._device = device
        try:
            delegate = import_interpreter().load_delegate(LIBRARY, {"device": device})
        except ValueError as error:
            raise EdgedetError(f"The Edge TPU {device} has just gone. Plug it in again.") from error
        model, strides = bundle.members[COMPILED], bundle.settings.strides
        self._interpreter = Interpreter(model, strides, delegate=delegate)
        self._worker = ThreadPoolExecutor(1, f"Edge TPU {device}")

    def submit(self, pixels: np.ndarray) -> Future[list[Quantized]]:
        return self._worker.submit(self._run, pixels)

    def close(self) -> None:
        self._worker.shutdown()
        del self._interpreter  # and with it the delegate, which frees the device for others

    def _run(self, pixels: np.ndarray) -> list[Quantized]:
        try:
            return self._interpreter(pixels)
        except RuntimeError as error:
            cause = " ".join(str(error).split())
        raise EdgedetError(
            f"The Edge TPU {self._device} failed on this frame ({cause}). It may be unplugged, "
            "too hot or short of power; check it, and make a new Detector."
        )


class _Slot(Accelerator):
    def __init__(self, tpu: _Tpu, size: tuple[int, int]) -> None:
        self._tpu = tpu
        self.pixels = np.empty((1, size[1], size[0], 3), np.uint8)

    def launch(self) -> None:
        self._outputs = self._tpu.submit(self.pixels)

    def wait(self) -> Sequence[Quantized]:
        return self._outputs.result()


class EdgeTpus:
    """Each has passed the bundle's self-test."""

    def __init__(self, bundle: Bundle, wanted: Sequence[str]) -> None:
        if COMPILED not in bundle.members:
            raise EdgedetError(
                "This bundle is uncompiled, so it would leave the Edge TPU idle. On x86-64 Linux "
                "with edgetpu_compiler, run: edgedet export BUNDLE -o BUNDLE. "
                'device="cpu" (--device cpu) runs it as it is, slowly.'
            )
        self.devices = find_tpus(wanted, bundle.members[COMPILED]).devices
        self._tpus: list[_Tpu] = []
        try:
            self._tpus.extend(_Tpu(bundle, device) for device in self.devices)
            self.slots = [_Slot(tpu, bundle.settings.size) for tpu in self._tpus * _SLOTS]
            for slot in self.slots[: len(self._tpus)]:
                run_self_test(slot, bundle)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._tpus:
            self._tpus.pop().close()
