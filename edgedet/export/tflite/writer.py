"""Writing a .tflite file through Google's schema."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgedet.export.tflite.plan import Steps

# The version at which each op took INT8. The Edge TPU compiler refuses any later one.
VERSIONS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), 3),
    **dict.fromkeys(("QUANTIZE", "RESHAPE"), 1),
    **dict.fromkeys(("ADD", "SUB", "MUL", "MAXIMUM", "RELU", "LOGISTIC", "SOFTMAX"), 2),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN", "RESIZE_NEAREST_NEIGHBOR"), 2),
    **dict.fromkeys(("CONCATENATION", "SLICE", "PAD", "TRANSPOSE", "BATCH_MATMUL"), 2),
}
_SCHEMA_VERSION = 3


class Tensor(NamedTuple):
    number: int
    shape: tuple[int, ...]
    steps: Steps


class Writer:
    def __init__(self) -> None:
        self._tensors: list[Any] = []
        self._operators: list[Any] = []
        self._buffers = [schema.BufferT()]  # the first is empty, for all computed tensors
        self._ops: list[str] = []

    def tensor(self, name: str, shape: Sequence[int], steps: Steps, dtype: Any = np.int8) -> Tensor:
        number = self._add(name, shape, np.dtype(dtype), 0, [steps.scale], [steps.zero], 0)
        return Tensor(number, tuple(shape), steps)

    def constant(
        self, values: np.ndarray, scales: Any = (), zero: int = 0, axis: int = 0
    ) -> Tensor:
        """With a scale for each index along `axis`, or one for all, or none."""
        self._buffers.append(schema.BufferT())
        self._buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
        buffer, zeros = len(self._buffers) - 1, [zero] * len(scales)
        number = self._add(
            f"constant{buffer}", values.shape, values.dtype, buffer, scales, zeros, axis
        )
        return Tensor(number, values.shape, Steps(1, 0))

    def indices(self, values: Any) -> Tensor:
        return self.constant(np.array(values, np.int32))

    def op(
        self, name: str, inputs: Sequence[Tensor], output: Tensor, options: str = "", **fields: Any
    ) -> Tensor:
        """`options` names the schema's table for `fields`, less its ending."""
        if name not in self._ops:
            self._ops.append(name)
        operator = schema.OperatorT()
        operator.opcodeIndex = self._ops.index(name)
        operator.inputs, operator.outputs = [each.number for each in inputs], [output.number]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self._operators.append(operator)
        return output

    def finish(self, pixels: Tensor, outputs: dict[str, Tensor]) -> bytes:
        for name, output in outputs.items():
            self._tensors[output.number].name = name
        graph = schema.SubGraphT(
            tensors=self._tensors,
            inputs=[pixels.number],
            outputs=[output.number for output in outputs.values()],
            operators=self._operators,
            name="main",
        )
        codes = [getattr(schema.BuiltinOperator, name) for name in self._ops]
        model = schema.ModelT(
            version=_SCHEMA_VERSION,
            description="edgedet",
            # Old readers know only the first of the two code fields.
            operatorCodes=[
                schema.OperatorCodeT(
                    deprecatedBuiltinCode=code, builtinCode=code, version=VERSIONS[name]
                )
                for name, code in zip(self._ops, codes)
            ],
            subgraphs=[graph],
            buffers=self._buffers,
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _add(
        self,
        name: str,
        shape: Sequence[int],
        dtype: np.dtype,
        buffer: int,
        scales: Any,
        zeros: list[int],
        axis: int,
    ) -> int:
        kind = getattr(schema.TensorType, dtype.name.upper())
        tensor = schema.TensorT(shape=list(map(int, shape)), type=kind, buffer=buffer, name=name)
        if zeros:
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.array(scales, np.float32),
                zeroPoint=np.array(zeros, np.int64),
                quantizedDimension=axis,
            )
        self._tensors.append(tensor)
        return len(self._tensors) - 1
