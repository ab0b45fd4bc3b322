"""Folding batch norm into the conv before it."""

from __future__ import annotations

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor, attribute
from edgedet.export.passes.compact import Gains
from edgedet.export.passes.deform import DEFORM_CONV

_KERNEL_INPUT = {"Conv": 1, DEFORM_CONV: 2}


def fold_norms(model: onnx.ModelProto, gains: Gains | None = None) -> onnx.ModelProto:
    """Unlike onnxsim's, this covers deformable convs and keeps the names that ranges refer to.

    What each kernel was multiplied by is put in `gains`.
    """
    gains = {} if gains is None else gains
    editor = GraphEditor(model)
    for node in editor.nodes:
        if node.op_type != "BatchNormalization":
            editor.keep(node)
            continue
        conv, output = editor.producer[node.input[0]], node.output[0]
        position = _KERNEL_INPUT[conv.op_type]
        gain, shift, mean, variance = (editor.value(name).astype(float) for name in node.input[1:])
        gain = gain / np.sqrt(variance + attribute(node, "epsilon"))
        (kernel,) = map(editor.value, conv.input[position:])  # a normalised conv has no bias
        name = f"{output}/kernel"
        gains[name] = gain.reshape(-1, 1, 1, 1).astype(np.float32)
        conv.input[position] = editor.constant(name, kernel * gains[name])
        conv.input.append(editor.constant(f"{output}/bias", shift - mean * gain))
        conv.output[0] = output
    return editor.finish()
