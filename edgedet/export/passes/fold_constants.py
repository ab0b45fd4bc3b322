"""The part of onnxsim's work that TensorRT 8.5 cannot do without: it wants scales as constants."""

from __future__ import annotations

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from edgedet.export.graph import GraphEditor


def fold_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs declared shapes."""
    editor = GraphEditor(model)
    shapes = editor.shapes()
    for node in editor.nodes:
        if node.op_type == "Shape" and all(shapes.get(node.input[0], [0])):
            editor.constant(node.output[0], shapes[node.input[0]], np.int64)
        elif all(map(editor.is_constant, node.input)):
            given = {name: editor.value(name) for name in node.input}
            values = map(np.asarray, ReferenceEvaluator(node).run(None, given))
            for name, value in zip(node.output, values):
                editor.constant(name, value, value.dtype)
        else:
            editor.keep(node)
    return editor.finish()
