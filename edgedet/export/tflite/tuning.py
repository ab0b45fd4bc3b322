"""Changes to weights and ranges that win back what rounding to INT8 loses."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper

from edgedet.export.passes.quantize import Ranges
from edgedet.export.tflite.ops import kernel_scales


@dataclass(frozen=True)
class Tuning:
    """Holds at any input size. It travels in the bundle, so that a later export needs no images."""

    method: str = "plain calibration"
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)

    def apply(self, model: onnx.ModelProto) -> onnx.ModelProto:
        tuned = onnx.ModelProto()
        tuned.CopyFrom(model)
        for tensor in tuned.graph.initializer:
            if tensor.name in self.constants:
                values = self.constants[tensor.name].astype(np.float32)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        return tuned

    def to_bytes(self) -> bytes:
        """ONNX tensors, with kernels already rounded, for a quarter of the size."""
        arrays = {f"range:{name}": np.array(limits) for name, limits in self.ranges.items()}
        for name, values in self.constants.items():
            if values.ndim == 4:
                scales = arrays[f"scales:{name}"] = kernel_scales(values).reshape(-1, 1, 1, 1)
                values = np.rint(values / scales).astype(np.int8)
            arrays[f"constant:{name}"] = values
        tensors = [numpy_helper.from_array(values, name) for name, values in arrays.items()]
        return onnx.GraphProto(name=self.method, initializer=tensors).SerializeToString()

    @classmethod
    def from_bytes(cls, content: bytes) -> Tuning:
        graph = onnx.GraphProto.FromString(content)
        stored: dict[str, dict[str, np.ndarray]] = {"range": {}, "scales": {}, "constant": {}}
        for tensor in graph.initializer:
            kind, name = tensor.name.split(":", 1)
            stored[kind][name] = numpy_helper.to_array(tensor)
        return cls(
            graph.name,
            {name: x * stored["scales"].get(name, 1) for name, x in stored["constant"].items()},
            {name: (low, high) for name, (low, high) in stored["range"].items()},
        )
