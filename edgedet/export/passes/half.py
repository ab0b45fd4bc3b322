"""Half precision: writing it into a graph, and simulating it on a CPU."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from edgedet.contract import KEEP_FP32
from edgedet.export.graph import GraphEditor, attribute

_FULL, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
# ONNX fixes the type of these ops' later inputs, which are scales.
_SCALED = {"Resize", "QuantizeLinear", "DequantizeLinear"}


def to_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """All but the outputs and the nodes marked to stay. Needs declared shapes."""
    editor = GraphEditor(model)
    tensors = _TypedTensors(editor)
    outputs = {output.name for output in editor.graph.output}
    for node in editor.nodes:
        kind = _FULL if KEEP_FP32 in node.name else _HALF
        for position in _data_inputs(node):
            node.input[position] = tensors.in_type(node.input[position], kind)
        if node.op_type == "Cast" and attribute(node, "to") == _FULL:
            _cast_to(node, kind)
        editor.keep(node)
        for position, name in enumerate(node.output):
            if name in outputs:
                node.output[position] = f"{name}/half"
                editor.emit("Cast", [node.output[position]], name, to=_FULL)
            tensors.forms[name, kind] = node.output[position]
    for info in editor.graph.value_info:
        if info.name in tensors.computed and tensors.forms.get((info.name, _HALF)) == info.name:
            info.type.tensor_type.elem_type = _HALF
    return editor.finish()


class _TypedTensors:
    """Gives each float tensor in either type, casting it at most once."""

    def __init__(self, editor: GraphEditor) -> None:
        self._editor = editor
        self.computed = editor.shapes()
        self.forms: dict[tuple[str, int], str] = {}

    def in_type(self, name: str, wanted: int) -> str:
        if self._editor.is_constant(name):
            value = self._editor.value(name)
            if value.dtype != np.float32 or wanted == _FULL:
                return name
            return self._editor.constant(f"{name}/half", value, np.float16)
        if name in self.computed and (name, wanted) not in self.forms:
            cast = name.replace(KEEP_FP32, "/") + ("/full" if wanted == _FULL else "/half")
            self.forms[name, wanted] = self._editor.emit("Cast", [name], cast, to=wanted)
        return self.forms.get((name, wanted), name)


def simulate_half(model: onnx.ModelProto) -> onnx.ModelProto:
    """A float graph that rounds to half precision wherever TensorRT may, whatever `model`'s types.

    A CPU would run a half graph in FP32 throughout, and so hide its rounding and its overflow.
    This rounds after every node, which is more often than fused layers do.
    """
    editor = GraphEditor(model)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    real = {
        info.name
        for info in (*inferred.value_info, *inferred.output)
        if info.type.tensor_type.elem_type in (_FULL, _HALF)
    }
    editor.graph.ClearField("value_info")
    for node in editor.nodes:
        exact = KEEP_FP32 in node.name or node.op_type == "QuantizeLinear"
        for position in _data_inputs(node):
            name = node.input[position]
            if not exact and editor.is_constant(name) and editor.value(name).dtype.kind == "f":
                rounded = editor.value(name).astype(np.float16)
                node.input[position] = editor.constant(f"{name}/rounded", rounded)
        if node.op_type == "Cast" and attribute(node, "to") == _HALF:
            _cast_to(node, _FULL)
        editor.keep(node)
        if exact or node.op_type == "DequantizeLinear":  # tensor cores take the integers
            continue
        for position, name in enumerate(node.output):
            if name in real:
                node.name = node.output[position] = f"{name}/unrounded"
                half = editor.emit("Cast", [node.output[position]], f"{name}/as_half", to=_HALF)
                editor.emit("Cast", [half], name, to=_FULL)
    return editor.finish()


def _data_inputs(node: NodeProto) -> range:
    return range(1 if node.op_type in _SCALED else len(node.input))


def _cast_to(cast: NodeProto, kind: int) -> None:
    next(entry for entry in cast.attribute if entry.name == "to").i = kind
