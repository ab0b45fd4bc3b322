"""The state of a lowering: which TFLite tensor holds each ONNX one, and in which layout."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import onnx

from edgedet.export.graph import CHANNELS_FIRST, CHANNELS_LAST, GraphEditor
from edgedet.export.tflite.plan import Plan, Steps
from edgedet.export.tflite.writer import Tensor, Writer


class UnsupportedError(Exception):
    """The node at hand has no form on an Edge TPU; the message is a clause saying why."""


class Lowering(Writer):
    """A tensor is held `last`, with ONNX's axis 1 moved to the end, or else in ONNX's order.

    Maps stay channels-last throughout, so only attention's reshapes cost a transpose.
    """

    def __init__(self, model: onnx.ModelProto, plan: Plan) -> None:
        super().__init__()
        self.editor, self.plan = GraphEditor(model), plan
        self.shapes = self.editor.shapes()
        self.held: dict[tuple[str, bool], Tensor] = {}

    def is_last(self, names: Sequence[str]) -> bool:
        """The layout for an op that can work in either."""
        return any((name, True) in self.held for name in names)

    def read(self, name: str, last: bool = True) -> Tensor:
        if self.editor.is_constant(name):
            values = np.array(self.editor.value(name), ndmin=4)
            scale, zero = Steps.covering(values.min(), values.max())
            integers = (np.rint(values / scale) + zero).clip(-128, 127).astype(np.int8)
            return self.constant(
                integers.transpose(CHANNELS_LAST) if last else integers, [scale], zero
            )
        if (name, last) not in self.held:
            order = self.indices(CHANNELS_LAST if last else CHANNELS_FIRST)
            inputs = [self.held[name, not last], order]
            self.op("TRANSPOSE", inputs, self.write(name, last, "/transposed"), "Transpose")
        return self.held[name, last]

    def write(self, name: str, last: bool = True, suffix: str = "") -> Tensor:
        shape = self.shapes.get(name, ())
        if len(shape) != 4 or shape[0] != 1:
            raise UnsupportedError(f"its output has the shape {shape}, and not (1, C, H, W)")
        shape = tuple(shape[axis] for axis in CHANNELS_LAST) if last else shape
        self.held[name, last] = self.tensor(name + suffix, shape, self.plan[name])
        return self.held[name, last]
