"""Storing folded kernels in half the bytes, without loss.

Weights are kept in FP16, so a folded kernel is exactly an FP16 one times its channels' gains.
"""

from __future__ import annotations

from typing import Dict

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor

Gains = Dict[str, np.ndarray]
"""By the folded kernel's name."""

_GAIN, _HALF = "/gain", "/half"


def compact(model: onnx.ModelProto, gains: Gains) -> onnx.ModelProto:
    """ONNX Runtime multiplies the kernels out as it loads the graph."""
    editor = GraphEditor(model)
    for name in filter(editor.is_constant, gains):
        kernel, gain = editor.value(name), gains[name]
        with np.errstate(all="ignore"):
            half = (kernel / gain).astype(np.float16)
        if np.array_equal(half.astype(np.float32) * gain, kernel):
            stored = editor.constant(name + _HALF, half, np.float16)
            widened = editor.emit("Cast", [stored], f"{name}/wide", to=onnx.TensorProto.FLOAT)
            editor.emit("Mul", [widened, editor.constant(name + _GAIN, gain)], name)
            editor.forget(name)
    for node in editor.nodes:
        editor.keep(node)
    return editor.finish()


def expand(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Gains]:
    editor, gains = GraphEditor(model), {}
    for node in editor.nodes:
        name = node.output[0]
        if name + _GAIN in node.input:
            gains[name] = editor.value(name + _GAIN)
            editor.constant(name, editor.value(name + _HALF).astype(np.float32) * gains[name])
        else:
            editor.keep(node)
    return editor.finish(), gains
