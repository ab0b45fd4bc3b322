"""A loaded engine, with the buffers and streams that run it."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from edgedet.contract import INPUT, output_names
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tensorrt.cuda import Cuda
from edgedet.runtime.backends.tensorrt.library import create, take_errors
from edgedet.runtime.lane import Accelerator

# With two, the host prepares and decodes in one while the GPU works in the other.
_CONTEXTS = 2


class Context(Accelerator):
    """Its buffers are mapped, since each is touched once a frame: nothing is ever copied."""

    def __init__(self, cuda: Cuda, engine: Any, strides: Sequence[int], *, record: bool) -> None:
        self._cuda = cuda
        self._context = engine.create_execution_context()
        if self._context is None:
            raise EdgedetError(f"TensorRT cannot start ({take_errors()}). Close other programs.")
        self._stream = cuda.new_stream()
        self.pixels = self._bind(engine, INPUT, np.uint8)
        self._outputs = [self._bind(engine, name, np.float32) for name in output_names(strides)]
        self._enqueue()  # the first one allocates, which a CUDA graph cannot hold
        cuda.synchronize(self._stream)
        self._start = cuda.record(self._stream, self._enqueue) if record else self._enqueue

    def launch(self) -> None:
        with self._cuda.current():
            self._start()

    def wait(self) -> Sequence[np.ndarray]:
        with self._cuda.current():
            self._cuda.synchronize(self._stream)
        return self._outputs

    def release(self) -> None:
        self._context = None

    def _bind(self, engine: Any, name: str, dtype: type) -> np.ndarray:
        array, address = self._cuda.mapped(tuple(engine.get_tensor_shape(name)), dtype)
        if not self._context.set_tensor_address(name, address):
            raise EdgedetError(f"The engine refuses '{name}' ({take_errors()}). Export it again.")
        return array

    def _enqueue(self) -> None:
        if not self._context.execute_async_v3(self._stream):
            raise EdgedetError(
                f"TensorRT failed on this frame ({take_errors()}). Make a new Detector, and "
                "run `edgedet doctor` if the fault stays."
            )


class Engine:
    """Closing it frees all that `cuda` has handed out."""

    def __init__(
        self, trt: Any, cuda: Cuda, plan: bytes, strides: Sequence[int], dla_core: int | None
    ) -> None:
        self._cuda = cuda
        self.contexts: list[Context] = []
        try:
            with cuda.current():
                self._runtime = create(trt, "Runtime")
                if dla_core is not None:
                    self._runtime.DLA_core = dla_core
                self._engine = self._runtime.deserialize_cuda_engine(plan)
                if self._engine is None:
                    raise EdgedetError(f"TensorRT cannot load the engine ({take_errors()}).")
                # DLA work cannot be captured in a CUDA graph.
                for _ in range(_CONTEXTS):
                    context = Context(cuda, self._engine, strides, record=dla_core is None)
                    self.contexts.append(context)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Each thing goes before whatever it depends on."""
        with self._cuda.current():
            self._cuda.close()
            for context in self.contexts:
                context.release()
            self._engine = None
            self._runtime = None
