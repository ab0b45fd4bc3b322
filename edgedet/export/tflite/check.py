"""What can be said of a .tflite file's fit to an Edge TPU without Google's compiler."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Iterator

from ai_edge_litert import schema_py_generated as schema

from edgedet.export.passes.tpu import LARGEST_MEAN
from edgedet.export.tflite.writer import VERSIONS

_AT_SOME_SIZES = ("BATCH_MATMUL", "RESHAPE", "RESIZE_NEAREST_NEIGHBOR", "SOFTMAX", "TRANSPOSE")
# Of its 8 MB, 6 to 7.5 hold weights; the program takes the rest.
_ON_CHIP_BYTES = 6e6
_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


@dataclass(frozen=True)
class StaticCheck:
    ops: dict[str, int]
    weight_bytes: int
    faults: list[str]

    def lines(self) -> list[str]:
        fit = "fit on the chip"
        if self.weight_bytes > _ON_CHIP_BYTES:
            fit = "may not fit on the chip, so some would be sent again for every frame"
        doubtful = [f"{self.ops[name]} {name}" for name in _AT_SOME_SIZES if name in self.ops]
        return [
            f"Static check: {sum(self.ops.values())} INT8 ops of kinds that an Edge TPU has; "
            f"{self.weight_bytes / 1e6:.1f} MB of weights {fit}."
            + (f" At some sizes only: {', '.join(doubtful)}." if doubtful else "")
        ]


def check_statically(content: bytes) -> StaticCheck:
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]
    ops: Counter[str] = Counter()
    faults: list[str] = []
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        name = _NAMES[max(code.builtinCode, code.deprecatedBuiltinCode)]
        ops[name] += 1
        tensors = [graph.tensors[number] for number in (*operator.inputs, *operator.outputs)]
        layer = tensors[-1].name.decode()
        faults += [f"{layer} ({name}) {fault}" for fault in _faults(name, code.version, tensors)]
    weight_bytes = sum(len(buffer.data) for buffer in model.buffers if buffer.data is not None)
    return StaticCheck(dict(ops), weight_bytes, faults)


def _faults(name: str, version: int, tensors: list[Any]) -> Iterator[str]:
    if name not in VERSIONS:
        yield "is not an op that it has"
    elif version > VERSIONS[name]:
        yield f"is version {version}, past the compiler's {VERSIONS[name]}"
    kinds = schema.TensorType
    if any(tensor.type not in (kinds.INT8, kinds.UINT8, kinds.INT32) for tensor in tensors):
        yield "is not in integers"
    computed = [tensor.shape for tensor in tensors if not tensor.buffer]
    if any(len(shape) > 4 or (len(shape) == 4 and shape[0] > 1) for shape in computed):
        yield "has over three dimensions longer than 1"
    if name == "CONV_2D" and tensors[0].shape[3] != tensors[1].shape[3]:
        yield "is grouped"
    if name == "MEAN" and math.prod(tensors[0].shape) > 2 * LARGEST_MEAN * math.prod(
        tensors[-1].shape
    ):
        yield "averages too large a map"
