"""A faster INT8 form for a first conv whose windows do not overlap."""

from __future__ import annotations

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor, attribute


def pack_stem(model: onnx.ModelProto) -> onnx.ModelProto:
    """Read each window's row of pixels as channels: the same bytes, in longer dot products."""
    editor = GraphEditor(model)
    cast, transpose, stem, *others = editor.nodes
    kernel = editor.value(stem.input[1])
    outputs, _, rows, columns = kernel.shape
    if attribute(stem, "strides") != [rows, columns] or any(attribute(stem, "pads", [])):
        return model
    _, height, width, channels = editor.shapes()[cast.output[0]]

    editor.keep(cast)
    shape = [1, height, width // columns, columns * channels]
    target = editor.constant("packed_shape", shape, np.int64)
    packed = editor.emit("Reshape", [cast.output[0], target], "packed_pixels")
    packed = editor.emit("Transpose", [packed], "packed_images", perm=attribute(transpose, "perm"))
    kernel = kernel.transpose(0, 3, 1, 2).reshape(outputs, -1, rows, 1)
    inputs = [packed, editor.constant("packed_kernel", kernel), stem.input[2]]
    editor.emit("Conv", inputs, stem.output[0], strides=[rows, 1])
    for node in others:
        editor.keep(node)
    return editor.finish()
