"""INT8 as Q/DQ nodes for the CPU: uint8 activations, and int8 kernels scaled by channel."""

from __future__ import annotations

from typing import Dict, Tuple

import numpy as np
import onnx
from onnx import NodeProto

from edgedet.export.graph import GraphEditor, join_groups

Ranges = Dict[str, Tuple[float, float]]
"""The lowest and highest value to represent, by tensor name."""

_COMPUTING = {"Conv", "Add", "Mul", "Sigmoid", "Concat", "AveragePool"}
_MOVING = {"MaxPool", "Resize", "Slice", "Split", "Reshape", "Transpose", "Gather"}
PIXEL_RANGE = (0.0, 255.0)
# x86 without VNNI sums pairs of products in 16 bits, which larger weights would overflow.
_LARGEST_WEIGHT = 64


def steps(low: float, high: float) -> tuple[np.float32, int]:
    """The scale and zero point that cover a range, and zero exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = np.float32(max(high - low, 1e-6) / 255)
    return scale, round(-low / float(scale))


def quantize(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    """Nodes whose tensors have no range stay in float, and so do the graph's outputs."""
    editor = GraphEditor(model)
    integer, tensors = _plan(editor, ranges)
    for node in editor.nodes:
        if node.op_type == "Cast" and node.input[0] == editor.graph.input[0].name:
            parameters = _parameters(editor, node.output[0], PIXEL_RANGE)
            editor.emit("DequantizeLinear", [node.input[0], *parameters], node.output[0])
            continue
        if node.op_type == "Conv" and node.output[0] in integer:
            _quantize_kernel(editor, node, steps(*tensors[node.input[0]])[0])
        editor.keep(node)
        _round_outputs(editor, node, tensors)
    return editor.finish()


def quantize_conv_inputs(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    """For OpenVINO, which folds activations and sums into a conv only if they stay in float."""
    editor = GraphEditor(model)
    ranges = insensitive(editor, ranges)
    tensors: Ranges = {}
    moved: set[str] = set()

    def trace_back(name: str, low: float, high: float) -> None:
        """A tensor is rounded where it is computed, so that what moves it on moves bytes."""
        tensors[name] = _covering(tensors.get(name, (low, high)), (low, high))
        producer = editor.producer.get(name)
        if producer and producer.op_type in (*_MOVING, "Concat"):
            moved.add(name)
            for source in producer.input if producer.op_type == "Concat" else producer.input[:1]:
                trace_back(source, low, high)

    convs = {n.output[0]: n for n in editor.nodes if n.op_type == "Conv" and n.input[0] in ranges}
    for conv in convs.values():
        trace_back(conv.input[0], *ranges[conv.input[0]])
    shared = _shared_by_concats(editor, tensors)
    tensors = {name: limits for name, limits in shared.items() if name not in moved}
    tensors[editor.nodes[0].output[0]] = PIXEL_RANGE
    for node in editor.nodes:
        if node.output[0] in convs:
            kernel = editor.value(node.input[1])
            node.input[1] = _stored(editor, f"{node.output[0]}/kernel", kernel, _steps_of(kernel))
        editor.keep(node)
        _round_outputs(editor, node, tensors)
    return editor.finish()


def quantized_tensors(model: onnx.ModelProto, ranges: Ranges) -> Ranges:
    """The tensors that `quantize` rounds, with the range that each gets."""
    return _plan(GraphEditor(model), ranges)[1]


def insensitive(editor: GraphEditor, ranges: Ranges) -> Ranges:
    """Less the ranges of outputs and pooled gates, which are cheap to keep in float."""
    outputs = {output.name for output in editor.graph.output}
    exact = outputs | {editor.producer[name].input[0] for name in outputs}
    exact |= {name for name, shape in editor.shapes().items() if shape[2:] == (1, 1)}
    return {name: limits for name, limits in ranges.items() if name not in exact}


def _plan(editor: GraphEditor, ranges: Ranges) -> tuple[set[str], Ranges]:
    """The nodes to run in integers, by first output, and the tensors to round for them."""
    ranges = insensitive(editor, ranges)
    integer: set[str] = set()
    tensors = {editor.nodes[0].output[0]: PIXEL_RANGE}
    for node in editor.nodes:
        if node.op_type in _MOVING and node.input[0] in tensors:
            tensors.update(dict.fromkeys(node.output, tensors[node.input[0]]))
        elif node.op_type in _COMPUTING:
            inputs = node.input[:1] if node.op_type == "Conv" else node.input
            touched = [*inputs, editor.after_relu(node)]
            if all(name in tensors or name in ranges for name in touched):
                integer.add(node.output[0])
                tensors.update({name: ranges[name] for name in touched if name not in tensors})
    return integer, _shared_by_concats(editor, tensors)


def _shared_by_concats(editor: GraphEditor, tensors: Ranges) -> Ranges:
    """A concat whose inputs and output have one range only copies bytes."""
    moves = (node for node in editor.nodes if node.op_type in (*_MOVING, "Concat"))
    groups = join_groups(tensors, ([*node.input, *node.output] for node in moves))
    widest: Ranges = {}
    for name, group in groups.items():
        widest[group] = _covering(widest.get(group, tensors[name]), tensors[name])
    return {name: widest[group] for name, group in groups.items()}


def _covering(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    return min(first[0], second[0]), max(first[1], second[1])


def _parameters(editor: GraphEditor, name: str, limits: tuple[float, float]) -> list[str]:
    scale, zero = steps(*limits)
    return [
        editor.constant(f"{name}/scale", scale),
        editor.constant(f"{name}/zero", zero, np.uint8),
    ]


def _round_outputs(editor: GraphEditor, node: NodeProto, tensors: Ranges) -> None:
    for position, name in enumerate(node.output):
        if name in tensors:
            exact = node.output[position] = f"{name}/float"
            parameters = _parameters(editor, name, tensors[name])
            rounded = editor.emit("QuantizeLinear", [exact, *parameters], f"{name}/uint8")
            editor.emit("DequantizeLinear", [rounded, *parameters], name)


def _quantize_kernel(editor: GraphEditor, conv: NodeProto, input_scale: np.float32) -> None:
    kernel, name = editor.value(conv.input[1]), conv.output[0]
    bias = editor.value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(kernel))
    # A nearly dead channel would otherwise overflow its int32 bias.
    scale = np.maximum(_steps_of(kernel), np.abs(bias) / (input_scale * 2.0**30)).astype(np.float32)
    del conv.input[1:]
    conv.input.append(_stored(editor, f"{name}/kernel", kernel, scale))
    conv.input.append(_stored(editor, f"{name}/bias", bias, scale * input_scale, np.int32))


def _steps_of(kernel: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(kernel).max((1, 2, 3)) / _LARGEST_WEIGHT, 1e-12)


def round_kernel(kernel: np.ndarray) -> np.ndarray:
    """Keeps the sum over each input's taps, and over each filter (after Guo et al. 2022).

    Pixels and ReLU outputs are smooth and never negative, so errors that add up shift every output.
    """
    by_tap = (
        kernel.reshape(*kernel.shape[:2], -1).astype(float).clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT)
    )
    by_input = by_tap.sum(2)
    totals = _round_to_total(by_input, np.rint(by_input.sum(1)))
    return _round_to_total(by_tap, totals).reshape(kernel.shape)


def _round_to_total(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Along the last axis, the largest fractions round up."""
    floors = np.floor(values)
    ranks = np.argsort(np.argsort(floors - values, kind="stable"))
    return floors + (ranks < (totals - floors.sum(-1))[..., None])


def _stored(
    editor: GraphEditor, name: str, values: np.ndarray, scale: np.ndarray, dtype: type = np.int8
) -> str:
    in_steps = (values.T / scale).T
    integers = round_kernel(in_steps) if values.ndim == 4 else np.rint(in_steps)
    inputs = [
        editor.constant(f"{name}/integers", integers, dtype),
        editor.constant(f"{name}/scale", scale),
        editor.constant(f"{name}/zero", np.zeros(len(scale)), dtype),
    ]
    return editor.emit("DequantizeLinear", inputs, f"{name}/rounded", axis=0)
