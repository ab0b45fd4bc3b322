"""Rewrites of what an Edge TPU lacks into ops that it has.

Each needs declared shapes, and adds the ranges of its new tensors to `ranges`. Those follow from
measured ones, so one calibration still serves.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import onnx
from onnx import NodeProto

from edgedet.export.graph import GraphEditor, attribute
from edgedet.export.passes.quantize import Ranges

HELPER = "/tpu/"
"""In the name of every conv whose weights are a rewrite's own, and not the model's."""
LARGEST_MEAN = 64 * 64

# A logistic is within half an INT8 step of 0 or 1 beyond this.
_SATURATED = (-6.5, 6.5)
# Closest where softplus bends most.
_KNOTS = 2 * np.arcsinh(np.tan(np.linspace(-1.5, 1.5, 19)))


class _Rewriter(GraphEditor):
    def __init__(self, model: onnx.ModelProto, ranges: Ranges) -> None:
        super().__init__(model)
        self.ranges, self.shape = ranges, self.shapes()

    def add(
        self, op: str, inputs: list[str], name: str, limits: tuple[float, float], **attributes: Any
    ) -> str:
        self.ranges[name] = limits
        return self.emit(op, inputs, name, **attributes)

    def mix(
        self, x: str, name: str, matrix: Any, limits: tuple[float, float], bias: Any = 0
    ) -> str:
        """A 1x1 conv."""
        matrix = np.asarray(matrix)
        kernel = self.constant(f"{name}{HELPER}kernel", matrix[..., None, None])
        bias = self.constant(f"{name}{HELPER}bias", np.broadcast_to(bias, len(matrix)))
        return self.add("Conv", [x, kernel, bias], name, limits)


def rewrite_for_tpu(model: onnx.ModelProto, ranges: Ranges) -> onnx.ModelProto:
    editor = _Rewriter(model, ranges)
    for node in editor.nodes:
        rewrite = _REWRITES.get(node.op_type)
        if not (rewrite and rewrite(editor, node)):
            editor.keep(node)
    return onnx.shape_inference.infer_shapes(editor.finish(), strict_mode=True)


def _ungroup(editor: _Rewriter, conv: NodeProto) -> bool:
    """A grouped conv is a plain one whose kernel is block-diagonal."""
    groups, kernel = attribute(conv, "group", 1), editor.value(conv.input[1])
    if groups == 1 or kernel.shape[:2] == (groups, 1):
        return False
    blocks = kernel.reshape(groups, -1, 1, *kernel.shape[1:])
    dense = blocks * np.eye(groups).reshape(groups, 1, groups, 1, 1, 1)
    dense = dense.reshape(len(kernel), -1, *kernel.shape[2:])
    conv.input[1] = editor.constant(f"{conv.output[0]}/dense", dense)
    next(entry for entry in conv.attribute if entry.name == "group").i = 1
    editor.keep(conv)
    return True


def _mean_in_stages(editor: _Rewriter, mean: NodeProto) -> bool:
    (x,), (name,) = mean.input, mean.output
    height, width = editor.shape[x][2:]
    while height * width > LARGEST_MEAN and height % 2 == width % 2 == 0:
        height, width = height // 2, width // 2
        window = {"kernel_shape": [2, 2], "strides": [2, 2]}
        x = editor.add("AveragePool", [x], f"{name}/{height}", editor.ranges[x], **window)
    editor.emit(mean.op_type, [x], name)
    return True


def _channel_mean(editor: _Rewriter, mean: NodeProto) -> bool:
    if attribute(mean, "axes") != [1] or not attribute(mean, "keepdims", 1):
        return False
    (x,), (name,) = mean.input, mean.output
    channels = editor.shape[x][1]
    editor.mix(x, name, np.full((1, channels), 1 / channels), editor.ranges[name])
    return True


def _divide_by_constant(editor: _Rewriter, division: NodeProto) -> bool:
    (x, divisor), (name,) = division.input, division.output
    if not editor.is_constant(divisor):
        return False
    editor.emit("Mul", [x, editor.constant(f"{name}/factor", 1 / editor.value(divisor))], name)
    return True


def _softmax_of_four(editor: _Rewriter, softmax: NodeProto) -> bool:
    """The TPU's softmax is documented for vectors only, so LAE's becomes two choices of two.

    The share of a is logistic(a - b) x logistic(z), where z, the log odds of {a, b} against
    {c, d}, is b - d + softplus(a - b) - softplus(c - d). Softplus is a sum of ReLUs, which moves a
    share by under 0.002: half of an INT8 step.
    """
    (x,), (name,) = softmax.input, softmax.output
    if attribute(softmax, "axis") != 1 or editor.shape[x][1] != 4:
        return False
    a, b, c, d = np.eye(4)
    slopes = np.diff(np.logaddexp(0, _KNOTS)) / np.diff(_KNOTS)
    bends = np.diff([0, *slopes, 1])
    rows = [*[a - b] * len(_KNOTS), *[c - d] * len(_KNOTS), b - d, d - b]
    low, high = editor.ranges[x]
    limits = (0.0, high - low - _KNOTS[0])
    lines = editor.mix(x, f"{name}/lines", rows, limits, np.r_[-_KNOTS, -_KNOTS, 0, 0])
    ramps = editor.add("Relu", [lines], f"{name}/ramps", limits)
    z = np.r_[bends, -bends, 1, -1]
    between = editor.mix(ramps, f"{name}/between", [z, z, -z, -z], _SATURATED)
    within = editor.mix(x, f"{name}/within", [a - b, b - a, c - d, d - c], _SATURATED)
    shares = [editor.add("Sigmoid", [odds], f"{odds}/share", (0, 1)) for odds in (between, within)]
    editor.emit("Mul", shares, name)
    return True


def _weighted_pool(editor: _Rewriter, pool: NodeProto) -> bool:
    """LAE pools x times weights shuffled up to x's size. The TPU cannot shuffle, so strided convs
    unshuffle x down to the weights' size."""
    product = editor.producer[pool.input[0]]
    shuffle = editor.producer.get(product.input[-1]) if product.op_type == "Mul" else None
    if shuffle is None or shuffle.op_type != "DepthToSpace":
        return False
    x, (weights,), (name,) = product.input[0], shuffle.input, pool.output
    if editor.shape[weights][1] != 4 or editor.shape[name][2:] != editor.shape[weights][2:]:
        return False
    channels, corners = editor.shape[x][1], []
    for corner, pick in enumerate(np.eye(4).reshape(4, 2, 2)):
        kernel = editor.constant(f"{name}{HELPER}{corner}", np.tile(pick, (channels, 1, 1, 1)))
        window = {"strides": [2, 2], "group": channels}
        corners.append(
            editor.add("Conv", [x, kernel], f"{name}/{corner}", editor.ranges[x], **window)
        )
    unshuffled = editor.add("Concat", corners, f"{name}/corners", editor.ranges[x], axis=1)
    spread = editor.mix(
        weights, f"{name}/weights", np.eye(4).repeat(channels, 0), editor.ranges[weights]
    )
    weighed = editor.add(
        "Mul", [unshuffled, spread], f"{name}/weighed", editor.ranges[pool.input[0]]
    )
    editor.mix(weighed, name, np.tile(np.eye(channels), 4) / 4, editor.ranges[name])
    return True


_REWRITES: dict[str, Callable[[_Rewriter, NodeProto], bool]] = {
    "AveragePool": _weighted_pool,
    "Conv": _ungroup,
    "Div": _divide_by_constant,
    "GlobalAveragePool": _mean_in_stages,
    "ReduceMean": _channel_mean,
    "Softmax": _softmax_of_four,
}
