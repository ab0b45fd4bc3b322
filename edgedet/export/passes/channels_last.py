"""Exact rewrites into forms that ONNX Runtime runs fast on channels-last uint8 tensors."""

from __future__ import annotations

import numpy as np
import onnx

from edgedet.export.graph import CHANNELS_FIRST, CHANNELS_LAST, GraphEditor, attribute


def upsample_by_gather(model: onnx.ModelProto) -> onnx.ModelProto:
    """Gather copies whole pixels and rows, where Resize copies byte by byte."""
    editor = GraphEditor(model)
    shapes = editor.shapes()
    for node in editor.nodes:
        if node.op_type != "Resize" or attribute(node, "mode") != b"nearest":
            editor.keep(node)
            continue
        name = node.output[0]
        tensor = editor.emit("Transpose", [node.input[0]], f"{name}/last", perm=CHANNELS_LAST)
        for axis in (2, 1):
            before, after = shapes[node.input[0]][axis + 1], shapes[name][axis + 1]
            picks = editor.constant(
                f"{name}/picks{axis}", np.arange(after) * before // after, np.int64
            )
            tensor = editor.emit("Gather", [tensor, picks], f"{name}/axis{axis}", axis=axis)
        editor.emit("Transpose", [tensor], name, perm=CHANNELS_FIRST)
    return editor.finish()


def pool_by_conv(model: onnx.ModelProto) -> onnx.ModelProto:
    """A depthwise conv is about ten times faster than the INT8 average pool."""
    editor = GraphEditor(model)
    shapes = editor.shapes()
    for node in editor.nodes:
        if node.op_type != "AveragePool" or any(attribute(node, "pads", [])):
            editor.keep(node)
            continue
        name, window = node.output[0], attribute(node, "kernel_shape")
        channels = shapes[name][1]
        kernel = editor.constant(f"{name}/mean", np.ones((channels, 1, *window)) / np.prod(window))
        strides = attribute(node, "strides")
        editor.emit("Conv", [node.input[0], kernel], name, strides=strides, group=channels)
    return editor.finish()


def outputs_by_matmul(model: onnx.ModelProto) -> onnx.ModelProto:
    """The last convs stay in float; as matrix products they need no change of layout."""
    editor = GraphEditor(model)
    outputs = {output.name for output in editor.graph.output}
    transposed: dict[str, str] = {}
    for node in editor.nodes:
        name = node.output[0]
        if name not in outputs:
            editor.keep(node)
            continue
        features, kernel, bias = editor.producer[node.input[0]].input
        if features not in transposed:
            last = editor.emit("Transpose", [features], f"{name}/features", perm=CHANNELS_LAST)
            transposed[features] = last
        matrix = editor.constant(f"{name}/matrix", editor.value(kernel).squeeze((2, 3)).T)
        product = editor.emit("MatMul", [transposed[features], matrix], f"{name}/product")
        editor.emit("Add", [product, bias], name)
    return editor.finish()
