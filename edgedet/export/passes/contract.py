"""The contract that every backend shares: BGR uint8 pixels in, raw NHWC tensors out."""

from __future__ import annotations

import onnx
from onnx import TensorProto, helper

from edgedet.contract import INPUT, output_names
from edgedet.export.graph import CHANNELS_FIRST, CHANNELS_LAST, GraphEditor
from edgedet.settings import ModelSettings


def apply_contract(model: onnx.ModelProto, settings: ModelSettings) -> onnx.ModelProto:
    """Scaling and channel order are folded into the first conv, so they cost nothing."""
    editor = GraphEditor(model)
    images = editor.graph.input.pop().name
    shape = [1, *settings.size[::-1], 3]
    editor.graph.input.append(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, shape))
    # TensorRT 8.5 takes uint8 only if a cast comes first.
    as_float = editor.emit("Cast", [INPUT], "pixels_float", to=TensorProto.FLOAT)
    editor.emit("Transpose", [as_float], images, perm=CHANNELS_FIRST)
    (stem,) = editor.consumers[images]
    stem.input[1] = editor.constant("stem_kernel", editor.value(stem.input[1])[:, ::-1] / 255)
    for node in editor.nodes:
        editor.keep(node)

    for output, name in zip(editor.graph.output, output_names(settings.strides)):
        editor.emit("Transpose", [output.name], name, perm=CHANNELS_LAST)
        output.CopyFrom(helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4))
    return editor.finish()
