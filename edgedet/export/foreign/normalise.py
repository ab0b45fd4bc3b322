"""Bringing another exporter's graph to the form of a traced one: FP32, opset 17, one image."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from edgedet.export.graph import GraphEditor, attribute

_OPSET, _IR_VERSION = 17, 8


def normalise(model: onnx.ModelProto) -> onnx.ModelProto:
    """An op's newer attributes are simply dropped, so the caller must check the outputs."""
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    if opset < _OPSET:
        model = onnx.version_converter.convert_version(model, _OPSET)
    editor = GraphEditor(model)
    graph, (images,) = editor.graph, editor.graph.input
    graph.ClearField("value_info")
    images.type.tensor_type.shape.dim[0].dim_value = 1
    for info in (images, *graph.output):
        info.type.tensor_type.elem_type = TensorProto.FLOAT
    _start_with_one_conv(editor, images.name)
    for node in editor.nodes:
        for name in filter(editor.is_constant, node.input):
            if editor.value(name).dtype == np.float16:
                editor.constant(name, editor.value(name))
        if node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT16:
            _set(node, "to", TensorProto.FLOAT)
        _to_opset_17(editor, node)
        editor.keep(node)
    result = editor.finish()
    result.ClearField("opset_import")
    result.opset_import.add(domain="", version=_OPSET)
    result.ir_version = _IR_VERSION
    return result


def _start_with_one_conv(editor: GraphEditor, images: str) -> None:
    """The contract folds scaling and channel order into the input's only reader."""
    readers = list(editor.consumers[images])
    if [node.op_type for node in readers] == ["Cast"]:
        readers = editor.consumers[readers[0].output[0]]
        given = editor.consumers[images][0].output[0]
    else:
        given = images
    first = images
    if [node.op_type for node in readers] != ["Conv"]:
        kernel = editor.constant("identity/kernel", np.eye(3)[..., None, None])
        bias = editor.constant("identity/bias", np.zeros(3))
        first = editor.emit("Conv", [images, kernel, bias], "identity")
    for node in readers:
        node.input[:] = [first if name == given else name for name in node.input]


def _to_opset_17(editor: GraphEditor, node: NodeProto) -> None:
    if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum" and len(node.input) > 1:
        _set(node, "axes", editor.value(node.input.pop()).tolist())
    if node.op_type == "GridSample" and attribute(node, "mode") == b"linear":
        _set(node, "mode", "bilinear")
    known = onnx.defs.get_schema(node.op_type, _OPSET).attributes
    for entry in [entry for entry in node.attribute if entry.name not in known]:
        node.attribute.remove(entry)


def _set(node: NodeProto, name: str, value: object) -> None:
    others = [entry for entry in node.attribute if entry.name != name]
    node.ClearField("attribute")
    node.attribute.extend([*others, helper.make_attribute(name, value)])
