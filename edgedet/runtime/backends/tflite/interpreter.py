"""A .tflite file in LiteRT or tflite-runtime."""

from __future__ import annotations

import importlib
from typing import Any, Sequence

import numpy as np

from edgedet.contract import output_names
from edgedet.errors import EdgedetError, is_installed
from edgedet.runtime.decode import Quantized

# Google's pycoral installs the tflite-runtime that matches its libedgetpu, so that comes first.
_PACKAGES = ("tflite_runtime", "ai_edge_litert")


def interpreter_package() -> str | None:
    return next(filter(is_installed, _PACKAGES), None)


def import_interpreter() -> Any:
    package = interpreter_package()
    if package is None:
        raise EdgedetError(
            "A Coral bundle needs LiteRT or tflite-runtime, and neither is installed. "
            'In an edgedet checkout, run: pip install ".[coral]"'
        )
    try:
        return importlib.import_module(f"{package}.interpreter")
    except ImportError as error:
        raise EdgedetError(
            f"{package} does not load ({error}). Reinstall it; tflite-runtime needs numpy<2."
        ) from error


class Interpreter:
    """Serves one thread at a time."""

    def __init__(
        self,
        model: bytes,
        strides: Sequence[int],
        *,
        delegate: Any = None,
        threads: int | None = None,
    ) -> None:
        library = import_interpreter()
        options: dict[str, Any] = {"num_threads": threads or 1}
        if delegate:
            options["experimental_delegates"] = [delegate]
        if hasattr(library, "OpResolverType"):
            # XNNPACK repacks the graph, and old versions lack it, so TFLite's own kernels are used.
            kernels = library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            options["experimental_op_resolver_type"] = kernels
        try:
            self._interpreter = library.Interpreter(model_content=model, **options)
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise EdgedetError(
                f"TFLite cannot load the model: {' '.join(str(error).split())} "
                "Upgrade it and libedgetpu together, or export the model again."
            ) from error
        self._input = self._interpreter.get_input_details()[0]["index"]
        details = {each["name"]: each for each in self._interpreter.get_output_details()}
        self._outputs = [details[name] for name in output_names(strides)]

    def __call__(self, pixels: np.ndarray) -> list[Quantized]:
        self._interpreter.set_tensor(self._input, pixels)
        self._interpreter.invoke()
        return [
            Quantized(self._interpreter.get_tensor(output["index"]), *output["quantization"])
            for output in self._outputs
        ]
