"""Reading and editing ONNX graphs."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


class GraphEditor:
    """Builds a changed copy of a model: look things up, emit the new nodes in order, `finish`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        self.nodes = [node for node in self.graph.node if node.op_type != "Constant"]
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)
        self._constants = {tensor.name: tensor for tensor in self.graph.initializer}
        for node in self.graph.node:
            if node.op_type == "Constant":
                value = numpy_helper.to_array(attribute(node, "value"))
                self.constant(node.output[0], value, value.dtype)
        self._emitted: list[NodeProto] = []

    def value(self, name: str) -> np.ndarray:
        while name not in self._constants:  # the tracer shares equal weights through Identity
            name = self.producer[name].input[0]
        return numpy_helper.to_array(self._constants[name])

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the float tensors that nodes compute, as far as the graph declares them."""
        return {
            info.name: tuple(axis.dim_value for axis in info.type.tensor_type.shape.dim)
            for info in (*self.graph.value_info, *self.graph.output)
            if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
            and info.name in self.producer
        }

    def constant(self, name: str, value: Any, dtype: Any = np.float32) -> str:
        self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def keep(self, node: NodeProto) -> None:
        self._emitted.append(node)

    def emit(self, op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.keep(helper.make_node(op, inputs, [output], f"{output}:{op}", **attributes))
        return output

    def finish(self) -> onnx.ModelProto:
        """The model of the emitted nodes, less whatever no output depends on."""
        needed = {output.name for output in self.graph.output}
        nodes = []
        for node in reversed(self._emitted):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        graph = helper.make_graph(
            nodes[::-1],
            "edgedet",
            self.graph.input,
            self.graph.output,
            [tensor for name, tensor in self._constants.items() if name in needed],
            value_info=[info for info in self.graph.value_info if info.name in needed],
        )
        return helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version
        )


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)
    return next(found, default)
