"""Lowering the deformable conv to standard ops that opset 17 has."""

from __future__ import annotations

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor

DEFORM_CONV = "ModulatedDeformConv"
"""In the domain `edgedet`. Inputs: features, offsets, mask, kernel and bias, as in torchvision."""
LOWERED = "/lowered/"
"""In the name of every tensor inside a lowering."""
_TAPS = 9


def lower_deform_convs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs a fixed input size."""
    editor = GraphEditor(model)
    shapes = _infer_shapes(model)
    for node in editor.nodes:
        if node.op_type == DEFORM_CONV:
            _lower(editor, node, shapes[node.input[0]])
        else:
            editor.keep(node)
    standard = [opset for opset in editor.model.opset_import if not opset.domain]
    editor.model.ClearField("opset_import")
    editor.model.opset_import.extend(standard)
    return editor.finish()


def _infer_shapes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """ONNX cannot see through our op, but it keeps its input's shape, as Identity does."""
    probe = GraphEditor(model)
    for node in probe.nodes:
        if node.op_type == DEFORM_CONV:
            probe.emit("Identity", [node.input[0]], node.output[0])
        else:
            probe.keep(node)
    return GraphEditor(onnx.shape_inference.infer_shapes(probe.finish(), data_prop=True)).shapes()


def _lower(editor: GraphEditor, node: onnx.NodeProto, shape: tuple[int, ...]) -> None:
    """Sample all nine taps at once, mask them, and mix them with a 1x1 conv."""
    features, offsets, mask, kernel, bias = node.input
    _, channels, height, width = shape
    prefix = node.output[0] + LOWERED

    def reshape(tensor: str, name: str, *dimensions: int) -> str:
        target = editor.constant(f"{prefix}{name}_shape", dimensions, np.int64)
        return editor.emit("Reshape", [tensor, target], prefix + name)

    def combine(op: str, tensor: str, name: str, value: np.ndarray) -> str:
        return editor.emit(
            op, [tensor, editor.constant(f"{prefix}{name}_term", value)], prefix + name
        )

    # GridSample wants (x, y) from -1 to 1. Small broadcast terms keep the file small.
    step = np.array([2 / height, 2 / width]).reshape(2, 1)
    taps = np.stack(np.divmod(np.arange(_TAPS), 3), 1)[..., None] - 1
    cells = np.indices((height, width)).reshape(2, -1)
    places = combine("Add", reshape(offsets, "offsets", _TAPS, 2, height * width), "taps", taps)
    places = combine("Add", places, "cells", cells + 0.5 - 1 / step)
    places = combine("Mul", places, "normalised", step)
    swap = editor.constant(f"{prefix}swap", [1, 0], np.int64)
    places = editor.emit("Gather", [places, swap], f"{prefix}xy", axis=1)
    places = editor.emit("Transpose", [places], f"{prefix}pairs", perm=[0, 2, 1])
    grid = reshape(places, "grid", 1, _TAPS, height * width, 2)

    samples = editor.emit("GridSample", [features, grid], f"{prefix}samples", align_corners=0)
    weights = reshape(mask, "mask", 1, 1, _TAPS, height * width)
    masked = editor.emit("Mul", [samples, weights], f"{prefix}masked")
    columns = reshape(masked, "columns", 1, channels * _TAPS, height * width)
    flat = editor.constant(f"{prefix}kernel", editor.value(kernel).reshape(-1, channels * _TAPS))
    mixed = editor.emit("MatMul", [flat, columns], f"{prefix}mixed")
    mixed = combine("Add", mixed, "biased", editor.value(bias)[:, None])
    target = editor.constant(f"{prefix}shape", [1, -1, height, width], np.int64)
    editor.emit("Reshape", [mixed, target], node.output[0])
