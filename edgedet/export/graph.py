"""Reading and editing ONNX graphs."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable, Sequence

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

CHANNELS_LAST, CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


class GraphEditor:
    """Builds a changed copy of a model: look things up, emit the new nodes in order, `finish`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = onnx.ModelProto()
        self.model.CopyFrom(model)
        self.graph = self.model.graph
        self._constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.nodes: list[NodeProto] = []
        for node in self.graph.node:
            # The tracer shares equal weights through Identity.
            shared = node.op_type == "Identity" and self.is_constant(node.input[0])
            if shared or node.op_type == "Constant":
                tensor = self._constants[node.input[0]] if shared else attribute(node, "value")
                value = numpy_helper.to_array(tensor)
                self.constant(node.output[0], value, value.dtype)
            else:
                self.nodes.append(node)
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)
        self._emitted: list[NodeProto] = []

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def value(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self._constants[name])

    def after_relu(self, node: NodeProto) -> str:
        """Its output or, if only a ReLU reads that, the ReLU's, since every target fuses them."""
        readers = self.consumers[node.output[0]]
        return (readers[0] if [each.op_type for each in readers] == ["Relu"] else node).output[0]

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the float tensors that nodes compute, as far as the graph declares them."""
        return {
            info.name: tuple(axis.dim_value for axis in info.type.tensor_type.shape.dim)
            for info in (*self.graph.value_info, *self.graph.output)
            if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
            and info.name in self.producer
        }

    def constant(self, name: str, value: Any, dtype: Any = np.float32) -> str:
        with np.errstate(over="ignore"):  # the gate names a layer that overflows FP16
            self._constants[name] = numpy_helper.from_array(np.asarray(value, dtype), name)
        return name

    def forget(self, constant: str) -> None:
        del self._constants[constant]

    def keep(self, node: NodeProto) -> None:
        self._emitted.append(node)

    def emit(self, op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.keep(helper.make_node(op, inputs, [output], f"{output}:{op}", **attributes))
        return output

    def finish(self, resized: Iterable[str] = ()) -> onnx.ModelProto:
        """The model of the emitted nodes, less whatever no output depends on.

        The tensors that a pass has `resized` lose their declared shapes.
        """
        needed = {output.name for output in self.graph.output}
        nodes = []
        for node in reversed(self._emitted):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(node.input)
        declared = needed.difference(resized)
        graph = helper.make_graph(
            nodes[::-1],
            "edgedet",
            self.graph.input,
            self.graph.output,
            [tensor for name, tensor in self._constants.items() if name in needed],
            value_info=[info for info in self.graph.value_info if info.name in declared],
        )
        domains = {node.domain for node in nodes}
        opsets = [opset for opset in self.model.opset_import if opset.domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=self.model.ir_version)


def join_groups(names: Iterable[str], ties: Iterable[Sequence[str]]) -> dict[str, str]:
    """For each name, one that stands for all that are tied to it, directly or through others."""
    parent = {name: name for name in names}

    def root(name: str) -> str:
        while parent[name] != name:
            name = parent[name]
        return name

    for tie in ties:
        tied = [name for name in tie if name in parent]
        for name in tied:
            parent[root(name)] = root(tied[0])
    return {name: root(name) for name in parent}


def exposing(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A copy with these float tensors as further outputs."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    exposed.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names
    )
    return exposed


def layer_name(tensor: str) -> str:
    return tensor.strip("/").split("_output_")[0]


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name)
    return next(found, default)
