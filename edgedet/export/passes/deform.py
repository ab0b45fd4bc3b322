"""The deformable conv's forms for deployment: standard ops, our TensorRT plugin, and ONNX's op."""

from __future__ import annotations

import numpy as np
import onnx

from edgedet.contract import KEEP_FP32, PLUGIN_OP, PLUGIN_VERSION
from edgedet.export.graph import GraphEditor

DOMAIN = "edgedet"
DEFORM_CONV = "ModulatedDeformConv"
"""Inputs: features, fields, kernel and bias. Fields are 18 offsets in torchvision's order, then
9 mask logits."""
_TAPS = 9
_DEFORM_CONV_OPSET = 19


def has_deform_convs(model: onnx.ModelProto) -> bool:
    return any(node.op_type == DEFORM_CONV for node in model.graph.node)


def declare_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX cannot see through our op, but it keeps its input's shape, as a Sum of one does."""
    probe = GraphEditor(model)
    for node in probe.nodes:
        if node.op_type == DEFORM_CONV:
            probe.emit("Sum", [node.input[0]], node.output[0])
            probe.graph.output.add(name=node.input[1])  # or its shape would go unlearnt
        else:
            probe.keep(node)
    inferred = onnx.shape_inference.infer_shapes(probe.finish(), strict_mode=True, data_prop=True)
    declared = onnx.ModelProto()
    declared.CopyFrom(model)
    count = len(model.graph.output)
    for field in ("value_info", "output"):
        declared.graph.ClearField(field)
    declared.graph.output.extend(inferred.graph.output[:count])
    declared.graph.value_info.extend([*inferred.graph.value_info, *inferred.graph.output[count:]])
    return declared


def as_plugin_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    editor = GraphEditor(model)
    for node in editor.nodes:
        if node.op_type != DEFORM_CONV:
            editor.keep(node)
            continue
        features, fields, kernel, bias = node.input
        weights = editor.value(kernel)
        by_tap = weights.reshape(*weights.shape[:2], _TAPS).T
        inputs = [features, fields, editor.constant(f"{kernel}/by_tap", by_tap), bias]
        editor.emit(
            PLUGIN_OP,
            inputs,
            node.output[0],
            domain=DOMAIN,
            plugin_version=PLUGIN_VERSION,
            plugin_namespace="",
        )
    return editor.finish()


def as_onnx_op(model: onnx.ModelProto) -> onnx.ModelProto:
    """OpenVINO has a fast kernel for it."""
    editor = GraphEditor(model)
    for node in editor.nodes:
        if node.op_type != DEFORM_CONV:
            editor.keep(node)
            continue
        (features, fields, kernel, bias), name = node.input, node.output[0]
        offsets, logits = f"{name}/offsets", f"{name}/logits"
        widths = editor.constant(f"{name}/widths", [2 * _TAPS, _TAPS], np.int64)
        editor.keep(onnx.helper.make_node("Split", [fields, widths], [offsets, logits], axis=1))
        inputs = [features, kernel, offsets, bias, editor.emit("Sigmoid", [logits], f"{name}/mask")]
        editor.emit("DeformConv", inputs, name, kernel_shape=[3, 3], pads=[1] * 4)
    lowered = editor.finish()
    if has_deform_convs(model):
        lowered.opset_import[0].version = _DEFORM_CONV_OPSET
    return lowered


def as_standard_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs declared shapes."""
    editor = GraphEditor(model)
    shapes = editor.shapes()
    for node in editor.nodes:
        if node.op_type == DEFORM_CONV:
            _lower(editor, node, shapes[node.input[0]])
        else:
            editor.keep(node)
    return onnx.shape_inference.infer_shapes(editor.finish(), strict_mode=True, data_prop=True)


def _lower(editor: GraphEditor, node: onnx.NodeProto, shape: tuple[int, ...]) -> None:
    """Sample all nine taps at once, mask them, and mix them with a 1x1 conv."""
    features, fields, kernel, bias = node.input
    _, channels, height, width = shape
    prefix = f"{node.output[0]}/"
    exact = node.output[0] + KEEP_FP32  # half precision steps by 1/8 px from 128 up

    def reshape(tensor: str, name: str, *dimensions: int) -> str:
        target = editor.constant(f"{name}_shape", dimensions, np.int64)
        return editor.emit("Reshape", [tensor, target], name)

    def combine(op: str, tensor: str, name: str, value: np.ndarray) -> str:
        return editor.emit(op, [tensor, editor.constant(f"{name}_term", value[None])], name)

    def pick(name: str, channels: np.ndarray) -> str:
        picks = editor.constant(f"{name}_picks", channels, np.int64)
        return editor.emit("Gather", [fields, picks], name, axis=1)

    # GridSample wants (x, y) from -1 to 1. Small broadcast terms keep the file small.
    step = np.array([2 / width, 2 / height]).reshape(1, 2, 1)
    taps = np.stack(np.divmod(np.arange(_TAPS), 3)[::-1], 1)[..., None] - 1
    cells = np.indices((height, width))[::-1].reshape(1, 2, -1)
    offsets = pick(f"{prefix}xy", np.arange(2 * _TAPS) ^ 1)
    places = reshape(offsets, f"{prefix}offsets", 1, _TAPS, 2, height * width)
    places = combine("Add", places, f"{exact}taps", taps)
    places = combine("Add", places, f"{exact}cells", cells + 0.5 - 1 / step)
    places = combine("Mul", places, f"{exact}normalised", step)
    grid = editor.emit("Transpose", [places], f"{exact}grid", perm=[0, 1, 3, 2])
    samples = editor.emit("GridSample", [features, grid], f"{exact}samples", align_corners=0)

    logits = pick(f"{prefix}logits", np.arange(2 * _TAPS, 3 * _TAPS))
    mask = editor.emit("Sigmoid", [logits], f"{prefix}mask")
    weights = reshape(mask, f"{prefix}weights", 1, 1, _TAPS, height * width)
    masked = editor.emit("Mul", [samples, weights], f"{prefix}masked")
    columns = reshape(masked, f"{prefix}columns", 1, channels * _TAPS, height * width)
    flat = editor.constant(f"{prefix}kernel", editor.value(kernel).reshape(1, -1, channels * _TAPS))
    mixed = editor.emit("MatMul", [flat, columns], f"{prefix}mixed")
    mixed = combine("Add", mixed, f"{prefix}biased", editor.value(bias)[:, None])
    reshape(mixed, node.output[0], 1, -1, height, width)
