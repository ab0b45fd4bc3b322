"""One function for each ONNX op that has a form on an Edge TPU."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import NodeProto

from edgedet.errors import EdgedetError
from edgedet.export.graph import CHANNELS_FIRST, CHANNELS_LAST, attribute, layer_name
from edgedet.export.tflite.lowering import (
    Lowering,
    UnsupportedError,
)
from edgedet.export.tflite.plan import Plan, Steps, absorbs_relu, imposed_range
from edgedet.export.tflite.writer import Tensor

LARGEST_WEIGHT = 127


def lower(model: onnx.ModelProto, plan: Plan) -> bytes:
    """Needs declared shapes, and a uint8 input that is cast first."""
    lowering = Lowering(model, plan)
    (given,) = model.graph.input
    shape = [axis.dim_value for axis in given.type.tensor_type.shape.dim]
    pixels = lowering.held[given.name, False] = lowering.tensor(
        given.name, shape, Steps(1, 0), np.uint8
    )
    for node in lowering.editor.nodes:
        try:
            if node.op_type not in OPS:
                raise UnsupportedError("it has no such op")
            OPS[node.op_type](lowering, node)
        except UnsupportedError as reason:
            raise EdgedetError(
                f"An Edge TPU cannot run the layer {layer_name(node.output[0])} ({node.op_type}): "
                f"{reason}. Use a model without it, such as edgedet-n."
            ) from None
    outputs = {output.name: lowering.read(output.name, last=False) for output in model.graph.output}
    return lowering.finish(pixels, outputs)


def kernel_scales(kernel: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(kernel).max((1, 2, 3)) / LARGEST_WEIGHT, 1e-9)


def _conv(to: Lowering, node: NodeProto) -> None:
    x, padding = _padded(to, node)
    kernel, groups = to.editor.value(node.input[1]), attribute(node, "group", 1)
    depthwise = groups > 1
    if (depthwise and kernel.shape[:2] != (groups, 1)) or max(
        attribute(node, "dilations", [1])
    ) > 1:
        raise UnsupportedError("it is grouped or dilated")
    bias = to.editor.value(node.input[2]) if len(node.input) > 2 else np.zeros(len(kernel))
    # A nearly dead channel would otherwise overflow its int32 bias.
    scales = np.maximum(kernel_scales(kernel), np.abs(bias) / (x.steps.scale * 2.0**30)).astype(
        np.float32
    )
    integers = np.rint(kernel.T / scales).T.astype(np.int8)
    order, axis = ((1, 2, 3, 0), 3) if depthwise else (CHANNELS_LAST, 0)
    bias_scales = scales * x.steps.scale
    inputs = [
        x,
        to.constant(integers.transpose(order), scales, axis=axis),
        to.constant(np.rint(bias / bias_scales).astype(np.int32), bias_scales),
    ]
    fields = {"padding": padding, **_strides(node), **_activation(to, node)}
    output = to.write(node.output[0])
    if depthwise:
        to.op("DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2D", depthMultiplier=1, **fields)
    else:
        to.op("CONV_2D", inputs, output, "Conv2D", **fields)


def _padded(to: Lowering, node: NodeProto) -> tuple[Tensor, int]:
    """TFLite's SAME pads unevenly at stride 2, so there the padding is an op of its own."""
    x, pads = to.read(node.input[0]), attribute(node, "pads", [0] * 4)
    if not any(pads):
        return x, schema.Padding.VALID
    if _keeps_size(to, node):
        return x, schema.Padding.SAME
    amounts = np.array([[0, 0], pads[::2], pads[1::2], [0, 0]])
    padded = to.tensor(f"{node.output[0]}/padded", (amounts.sum(1) + x.shape).tolist(), x.steps)
    return to.op("PAD", [x, to.indices(amounts)], padded, "Pad"), schema.Padding.VALID


def _keeps_size(to: Lowering, node: NodeProto) -> bool:
    pads, unstrided = attribute(node, "pads"), set(_strides(node).values()) == {1}
    same = to.shapes[node.input[0]][2:] == to.shapes[node.output[0]][2:]
    return same and unstrided and pads[:2] == pads[2:]


def _strides(node: NodeProto) -> dict[str, int]:
    return dict(zip(("strideH", "strideW"), attribute(node, "strides", [1, 1])))


def _activation(to: Lowering, node: NodeProto) -> dict[str, int]:
    kinds = schema.ActivationFunctionType
    return {"fusedActivationFunction": kinds.RELU if absorbs_relu(to.editor, node) else kinds.NONE}


def _pool(to: Lowering, node: NodeProto) -> None:
    is_max, padded = node.op_type == "MaxPool", any(attribute(node, "pads", []))
    if attribute(node, "ceil_mode") or (padded and not (is_max and _keeps_size(to, node))):
        raise UnsupportedError("its padding differs from TFLite's")
    (x, padding), (rows, columns) = _padded(to, node), attribute(node, "kernel_shape")
    fields = {"padding": padding, "filterHeight": rows, "filterWidth": columns, **_strides(node)}
    name = "MAX_POOL_2D" if is_max else "AVERAGE_POOL_2D"
    to.op(name, [x], to.write(node.output[0]), "Pool2D", **fields)


def _mean(to: Lowering, node: NodeProto) -> None:
    axes = np.array(attribute(node, "axes", [2, 3])) % 4
    if axes.min() < 2 or not attribute(node, "keepdims", 1):
        raise UnsupportedError("it is not over rows or columns")
    inputs = [to.read(node.input[0]), to.indices(axes - 1)]
    to.op("MEAN", inputs, to.write(node.output[0]), "Reducer", keepDims=True)


def _resize(to: Lowering, node: NodeProto) -> None:
    mode = [
        attribute(node, key) for key in ("mode", "coordinate_transformation_mode", "nearest_mode")
    ]
    if mode != [b"nearest", b"asymmetric", b"floor"]:
        raise UnsupportedError("it does not simply repeat pixels")
    inputs = [to.read(node.input[0]), to.indices(to.shapes[node.output[0]][2:])]
    to.op("RESIZE_NEAREST_NEIGHBOR", inputs, to.write(node.output[0]), "ResizeNearestNeighbor")


def _either_layout(to: Lowering, node: NodeProto, name: str, options: str, **fields: Any) -> None:
    last = to.is_last(node.input)
    inputs = [to.read(each, last) for each in node.input]
    to.op(name, inputs, to.write(node.output[0], last), options, **fields)


def _arithmetic(to: Lowering, node: NodeProto) -> None:
    _either_layout(to, node, node.op_type.upper(), node.op_type, **_activation(to, node))


def _maximum(to: Lowering, node: NodeProto) -> None:
    if len(node.input) != 2 or any(map(to.editor.is_constant, node.input)):
        raise UnsupportedError("it does not compare two computed tensors")
    _either_layout(to, node, "MAXIMUM", "MaximumMinimum")


def _concat(to: Lowering, node: NodeProto) -> None:
    if any(map(to.editor.is_constant, node.input)):
        raise UnsupportedError("it joins a constant")
    axis = attribute(node, "axis")
    axis = CHANNELS_FIRST[axis] if to.is_last(node.input) else axis
    _either_layout(to, node, "CONCATENATION", "Concatenation", axis=axis)


def _relu(to: Lowering, node: NodeProto) -> None:
    if absorbs_relu(to.editor, to.editor.producer[node.input[0]]):
        last = to.is_last(node.input)
        to.held[node.output[0], last] = to.read(node.input[0], last)
    else:
        _either_layout(to, node, "RELU", "")


def _with_imposed_steps(
    to: Lowering, node: NodeProto, last: bool, name: str, options: str = "", **fields: Any
) -> None:
    """The op writes in its own steps, which are then changed if its group's differ."""
    x, output = to.read(node.input[0], last), to.write(node.output[0], last)
    own = Steps.covering(*imposed_range(to.editor, node))  # type: ignore[misc]
    direct = output if own == output.steps else to.tensor(f"{node.output[0]}/own", x.shape, own)
    to.op(name, [x], direct, options, **fields)
    if direct is not output:
        to.op("QUANTIZE", [direct], output)


def _logistic(to: Lowering, node: NodeProto) -> None:
    _with_imposed_steps(to, node, to.is_last(node.input), "LOGISTIC")


def _saturate(to: Lowering, node: NodeProto) -> None:
    """Rounding into a range clips to it."""
    low, high = imposed_range(to.editor, node)  # type: ignore[misc]
    if not low <= 0 <= high:
        raise UnsupportedError("its limits leave out zero")
    _with_imposed_steps(to, node, to.is_last(node.input), "QUANTIZE")


def _softmax(to: Lowering, node: NodeProto) -> None:
    axis = attribute(node, "axis", -1) % 4
    if axis not in (1, 3):
        raise UnsupportedError("it is over neither the channels nor the last axis")
    _with_imposed_steps(to, node, axis == 1, "SOFTMAX", "Softmax", beta=1.0)


def _cut(to: Lowering, source: str, name: str, start: np.ndarray) -> None:
    last = to.is_last([source])
    x, output = to.read(source, last), to.write(name, last)
    corner = to.indices(start[CHANNELS_LAST] if last else start)
    to.op("SLICE", [x, corner, to.indices(output.shape)], output, "Slice")


def _split(to: Lowering, node: NodeProto) -> None:
    start, axis = np.zeros(4, int), attribute(node, "axis", 0)
    for name in node.output:
        _cut(to, node.input[0], name, start)
        start[axis] += to.shapes[name][axis]


def _slice(to: Lowering, node: NodeProto) -> None:
    starts, _, axes, strides = map(to.editor.value, node.input[1:])
    if (strides != 1).any():
        raise UnsupportedError("it skips elements")
    start = np.zeros(4, int)
    start[axes] = starts % np.array(to.shapes[node.input[0]])[axes]
    _cut(to, node.input[0], node.output[0], start)


def _transpose(to: Lowering, node: NodeProto) -> None:
    (source,), (name,), order = node.input, node.output, attribute(node, "perm")
    if order in (CHANNELS_FIRST, CHANNELS_LAST):  # the same bytes, seen the other way
        to.held[name, order == CHANNELS_FIRST] = to.read(source, order == CHANNELS_LAST)
    else:
        inputs = [to.read(source, last=False), to.indices(order)]
        to.op("TRANSPOSE", inputs, to.write(name, last=False), "Transpose")


def _reshape(to: Lowering, node: NodeProto) -> None:
    x, output = to.read(node.input[0], last=False), to.write(node.output[0], last=False)
    to.op("RESHAPE", [x, to.indices(output.shape)], output)


def _matmul(to: Lowering, node: NodeProto) -> None:
    inputs = [to.read(name, last=False) for name in node.input]
    to.op("BATCH_MATMUL", inputs, to.write(node.output[0], last=False), "BatchMatMul")


OPS: dict[str, Callable[[Lowering, NodeProto], None]] = {
    "Add": _arithmetic,
    "AveragePool": _pool,
    "Cast": _saturate,
    "Clip": _saturate,
    "Concat": _concat,
    "Conv": _conv,
    "GlobalAveragePool": _mean,
    "MatMul": _matmul,
    "Max": _maximum,
    "MaxPool": _pool,
    "Mul": _arithmetic,
    "ReduceMean": _mean,
    "Relu": _relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Sigmoid": _logistic,
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Sub": _arithmetic,
    "Transpose": _transpose,
}
