"""INT8 as TensorRT reads it: symmetric Q/DQ pairs on the inputs of each conv."""

from __future__ import annotations

from typing import Collection

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor, layer_name
from edgedet.export.passes.deform import DEFORM_CONV
from edgedet.export.passes.quantize import Ranges, insensitive

_LARGEST = 127


def quantizable_layers(model: onnx.ModelProto, ranges: Ranges) -> list[str]:
    return [layer_name(name) for name in _candidates(GraphEditor(model), ranges)]


def quantize_symmetric(
    model: onnx.ModelProto, ranges: Ranges, spared: Collection[str] = ()
) -> onnx.ModelProto:
    """Types stay FP32, as opset 17 demands; the builder runs all without a pair in FP16."""
    editor = GraphEditor(model)
    convs = {name for name in _candidates(editor, ranges) if layer_name(name) not in spared}
    rounded = {editor.producer[name].input[0] for name in convs}

    def pair(tensor: str, name: str, largest: np.ndarray) -> str:
        scale = np.maximum(largest, 1e-6) / _LARGEST
        parameters = [
            editor.constant(f"{name}/scale", scale),
            editor.constant(f"{name}/zero", np.zeros_like(scale), np.int8),
        ]
        axis = {"axis": 0} if scale.ndim else {}
        integers = editor.emit("QuantizeLinear", [tensor, *parameters], f"{name}/int8", **axis)
        return editor.emit("DequantizeLinear", [integers, *parameters], name, **axis)

    def round_input(node: onnx.NodeProto, position: int) -> None:
        """Each reader gets a pair of its own, since TensorRT fuses a pair into one layer."""
        tensor = node.input[position]
        largest = np.abs(ranges[tensor]).max()
        node.input[position] = pair(tensor, f"{node.output[0]}/input{position}", largest)

    for node in editor.nodes:
        if node.output[0] in convs:
            round_input(node, 0)
            largest = np.abs(editor.value(node.input[1])).max((1, 2, 3))
            node.input[1] = pair(node.input[1], f"{node.output[0]}/weights", largest)
        elif node.op_type == "Add":
            # A conv absorbs its residual sum only if the shortcut is INT8 too.
            for shortcut, branch in ((0, 1), (1, 0)):
                if node.input[shortcut] in rounded and node.input[branch] in convs:
                    round_input(node, shortcut)
        editor.keep(node)
    return editor.finish()


def _candidates(editor: GraphEditor, ranges: Ranges) -> list[str]:
    """Convs by output, but not the first, the last or those that place samples: all sensitive."""
    convs = [node for node in editor.nodes if node.op_type == "Conv"][1:]
    ranges = insensitive(editor, ranges)
    fields = {node.input[1] for node in editor.nodes if node.op_type == DEFORM_CONV}
    return [
        conv.output[0]
        for conv in convs
        if conv.input[0] in ranges and conv.output[0] in ranges and conv.output[0] not in fields
    ]
