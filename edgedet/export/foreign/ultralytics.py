"""Reading the file and its metadata, and proving that our form of it finds the same boxes."""

from __future__ import annotations

import ast
from pathlib import Path

import cv2
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from edgedet.bundle import reads_other_files
from edgedet.data.rendered import render_field
from edgedet.errors import EdgedetError
from edgedet.export.foreign.heads import Headed, Layout, cut_at_last_convs, undecode
from edgedet.export.foreign.normalise import normalise
from edgedet.files import unreadable
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.decode import decode
from edgedet.settings import ULTRALYTICS_LICENCE, ModelSettings, check_size

_FROM_CENTRE_AND_SIZE = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
_CHECKED_BOXES = 20
# Wide enough for a file in FP16.
_PIXELS_OFF, _SCORE_OFF = 2.0, 0.02
_FAULTS = (
    AttributeError,
    IndexError,
    KeyError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    onnx.defs.SchemaError,
    EdgedetError,
)


def import_onnx(path: Path) -> tuple[onnx.ModelProto, ModelSettings]:
    try:
        model = onnx.load_from_string(path.read_bytes())
    except OSError as error:
        raise unreadable(path, error) from error
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.node:
        raise EdgedetError(f"{path} is empty, damaged or not ONNX. Copy or export it again.")
    try:
        return _convert(model)
    except _FAULTS as error:
        raise EdgedetError(
            f"{path} cannot be imported ({str(error).rstrip('.')}). Export a detector again with: "
            "yolo export model=best.pt format=onnx opset=17"
        ) from error


def _convert(model: onnx.ModelProto) -> tuple[onnx.ModelProto, ModelSettings]:
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    _check_kind(model, metadata)
    names = ast.literal_eval(metadata["names"])
    class_names = tuple(str(names[index]) for index in range(len(names)))
    height, width = map(int, ast.literal_eval(metadata["imgsz"]))
    check_size((width, height))
    is_detr = "detr" in (metadata.get("head") or metadata.get("description", "")[:24]).lower()

    images = cv2.dnn.blobFromImage(render_field(0)[0], 1 / 255, (width, height), swapRB=True)
    given_type = onnx.helper.tensor_dtype_to_np_dtype(
        model.graph.input[0].type.tensor_type.elem_type
    )
    (output,) = OnnxRuntime(model.SerializeToString())(images.astype(given_type))
    layout = _layout(output, len(class_names), (width, height) if is_detr else None)

    graph = normalise(model)
    rows = output.shape[2 if layout.transposed else 1]
    expected = layout.boxes_and_scores(output)
    cuts = () if is_detr else cut_at_last_convs(graph, images, len(class_names))
    chosen = next((cut for cut in cuts if _finds(cut, images, *expected)), None)
    if chosen is None:
        axes = graph.graph.input[0].type.tensor_type.shape.dim
        axes[2].dim_value, axes[3].dim_value = height, width  # which fixes the number of rows
        chosen = undecode(graph, layout, rows, len(class_names))
        if not _finds(chosen, images, *expected):
            raise ValueError("it gives other boxes in opset 17")
    has_own_nms = any(node.op_type == "NonMaxSuppression" for node in model.graph.node)
    needs_nms = not is_detr and (layout.transposed or has_own_nms)
    return chosen.graph, ModelSettings(
        architecture="onnx",
        class_names=class_names,
        licence=metadata.get("license", ULTRALYTICS_LICENCE),
        size=(width, height),
        scale=None,
        strides=chosen.strides,
        box_bins=chosen.box_bins,
        confidence=0.25,
        nms_overlap=0.7 if needs_nms else 1.0,
        average_boxes=False,
        stretch=is_detr,
    )


def _check_kind(model: onnx.ModelProto, metadata: dict[str, str]) -> None:
    if reads_other_files(model.SerializeToString()):
        raise ValueError("it keeps weights in another file")
    if model.functions:
        raise ValueError("it has functions outside its graph")
    if not {"names", "imgsz"} <= set(metadata):
        raise ValueError("it lacks Ultralytics' class names and size")
    if metadata.get("task", "detect") != "detect":
        raise ValueError(f"its task is {metadata['task']}, not detect")
    if any("Quantize" in node.op_type for node in model.graph.node):
        raise ValueError("it is already INT8, and the gate needs the float model")
    batch, channels = (
        axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[:2]
    )
    if batch > 1 or channels != 3:
        raise ValueError(f"it takes {batch or 'any'} x {channels} channels, and not 1 x 3")


def _layout(output: np.ndarray, classes: int, detr_size: tuple[int, int] | None) -> Layout:
    class_column = output.shape[2] == 6 and (output[..., 5] % 1 == 0).all()
    if detr_size:
        return Layout(False, _FROM_CENTRE_AND_SIZE * (detr_size * 2), bool(class_column))
    if class_column:
        return Layout(False, np.eye(4), True)
    if output.shape[1] != 4 + classes:
        raise ValueError(f"its output has the shape {output.shape}")
    return Layout(True, _FROM_CENTRE_AND_SIZE, False)


def _finds(form: Headed, images: np.ndarray, xyxy: np.ndarray, scores: np.ndarray) -> bool:
    """Whether each of the file's own best boxes is among this form's, with its score."""
    outputs = [
        x.transpose(0, 2, 3, 1).copy() for x in OnnxRuntime(form.graph.SerializeToString())(images)
    ]
    cells = np.concatenate([logits.reshape(-1, logits.shape[3]) for logits in outputs[::2]])
    outputs[::2] = [np.ones_like(logits[..., :1]) for logits in outputs[::2]]
    ours = decode(outputs, form.strides, 0.5)  # every cell
    our_scores = 1 / (1 + np.exp(-cells.clip(-30)))
    for row in np.argsort(-scores)[:_CHECKED_BOXES]:
        near = np.abs(ours.xyxy - xyxy[row]).max(1) <= _PIXELS_OFF
        if scores[row] > 0 and not (np.abs(our_scores[near] - scores[row]) <= _SCORE_OFF).any():
            return False
    return True
