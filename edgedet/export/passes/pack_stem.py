"""A faster, exact form of an INT8 first conv, whose three input channels suit no vector kernel."""

from __future__ import annotations

import math

import numpy as np
import onnx

from edgedet.export.graph import CHANNELS_FIRST, CHANNELS_LAST, GraphEditor, attribute

_PACK = 4


def pack_stem(model: onnx.ModelProto) -> onnx.ModelProto:
    """Read four pixels of a row as twelve channels, and write their outputs side by side."""
    editor = GraphEditor(model)
    pixels = editor.nodes[0]
    stem = next(node for node in editor.nodes if node.op_type == "Conv")
    down, across = attribute(stem, "strides", [1, 1])
    top, left, bottom, right = attribute(stem, "pads", [0] * 4)
    if _PACK % across or editor.is_constant(stem.input[1]):
        return model
    kernel, bias = (editor.producer[name] for name in stem.input[1:])
    weights = editor.value(kernel.input[0])
    _, height, width, _ = editor.shapes()[pixels.output[0]]
    if (width + left + right - weights.shape[3]) // across + 1 != width // across:
        return model

    copies, packs_before = _PACK // across, math.ceil(left / _PACK)
    packed = _packed(weights, [packs_before * _PACK - left + across * n for n in range(copies)])
    editor.constant(kernel.input[0], packed, packed.dtype)
    for name in (*kernel.input[1:], *bias.input):
        editor.constant(name, np.tile(editor.value(name), copies), editor.value(name).dtype)
    pads = [top, packs_before, bottom, packed.shape[3] - 1 - packs_before]
    stem.ClearField("attribute")
    stem.attribute.extend(map(onnx.helper.make_attribute, ("strides", "pads"), ([down, 1], pads)))

    def reshaped(tensor: str, name: str, *shape: int) -> str:
        target = editor.constant(f"{name}/shape", shape, np.int64)
        return editor.emit("Reshape", [tensor, target], name)

    (rounding,) = editor.consumers[editor.after_relu(stem)]
    resized = [pixels.output[0], stem.input[0], stem.output[0], *rounding.input]
    pixels.input[0] = reshaped(pixels.input[0], "packed_pixels", 1, height, width // _PACK, -1)
    for node in editor.nodes:
        editor.keep(node)
        if node is rounding and copies > 1:
            name, node.output[0] = node.output[0], "packed_stem"
            last = editor.emit("Transpose", [node.output[0]], f"{name}/last", perm=CHANNELS_LAST)
            apart = reshaped(last, f"{name}/apart", 1, -1, width // across, len(weights))
            editor.emit("Transpose", [apart], name, perm=CHANNELS_FIRST)
    return editor.finish(resized)


def _packed(kernel: np.ndarray, offsets: list[int]) -> np.ndarray:
    """A copy of the kernel at each offset, in a window of whole packs."""
    outputs, channels, rows, columns = kernel.shape
    packs = math.ceil((offsets[-1] + columns) / _PACK)
    wide = np.zeros((len(offsets) * outputs, channels, rows, packs * _PACK), kernel.dtype)
    for copy, offset in zip(np.split(wide, len(offsets)), offsets):
        copy[..., offset : offset + columns] = kernel
    by_pack = wide.reshape(-1, channels, rows, packs, _PACK).transpose(0, 4, 1, 2, 3)
    return by_pack.reshape(-1, _PACK * channels, rows, packs)
