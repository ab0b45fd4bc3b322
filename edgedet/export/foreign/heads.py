"""Giving another exporter's graph our outputs: logits and box terms, for the host to decode."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper

from edgedet.export.graph import GraphEditor
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime

_LEAST_SCORE = 1e-7


@dataclass(frozen=True)
class Layout:
    """How to read a graph's own output as a row for each box."""

    transposed: bool
    to_corners: np.ndarray
    """Multiplies a row's first four values into pixels."""
    class_column: bool
    """A row ends in one score and its class, and not in a score for each class."""

    def boxes_and_scores(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = (output[0].T if self.transposed else output[0]).astype(float)
        return rows[:, :4] @ self.to_corners, rows[:, 4] if self.class_column else rows[:, 4:].max(
            1
        )


@dataclass(frozen=True)
class Headed:
    graph: onnx.ModelProto
    strides: tuple[int, ...]
    box_bins: int


def cut_at_last_convs(model: onnx.ModelProto, images: np.ndarray, classes: int) -> Iterator[Headed]:
    """Each way of reading the last convs as one for classes and one for boxes at each level."""
    names = sorted(_last_convs(GraphEditor(model)), key=lambda name: "cv2" in name)
    if not names:
        return
    outputs = OnnxRuntime(_with_outputs(GraphEditor(model), names).SerializeToString())(images)
    shapes = {name: output.shape for name, output in zip(names, outputs)}
    heights = sorted({shape[2] for shape in shapes.values()}, reverse=True)
    levels = [[name for name in names if shapes[name][2] == height] for height in heights]
    if any(len(level) != 2 for level in levels):
        return
    # Where the widths cannot tell them apart, the order of their names may.
    orders = [levels, [level[::-1] for level in levels]]
    if len({shapes[name][1] for name in names}) > 1:
        orders = [[sorted(level, key=lambda n: shapes[n][1] != classes) for level in levels]]
    for order in orders:
        terms = shapes[order[0][1]][1]
        if terms % 4 == 0 and all(
            [shapes[n][1] for n in level] == [classes, terms] for level in order
        ):
            graph = _with_outputs(GraphEditor(model), list(itertools.chain(*order)))
            yield Headed(graph, tuple(images.shape[2] // height for height in heights), terms // 4)


def _last_convs(editor: GraphEditor) -> set[str]:
    """Those nearest the output, past the bias-free conv that weighs a box's bins."""
    found, seen, pending = set(), set(), [editor.graph.output[0].name]
    while pending:
        name = pending.pop()
        node = editor.producer.get(name)
        if name in seen or node is None or node.op_type == "Shape":
            continue
        seen.add(name)
        if node.op_type == "Conv" and len(node.input) > 2:
            found.add(name)
        else:
            pending += node.input
    return found


def undecode(model: onnx.ModelProto, layout: Layout, rows: int, classes: int) -> Headed:
    """For a head with no grid: its finished boxes become one row of cells, a pixel apart."""
    editor = GraphEditor(model)
    add, constant = editor.emit, editor.constant
    table = editor.graph.output[0].name
    for node in editor.nodes:
        editor.keep(node)
    if layout.transposed:
        table = add("Transpose", [table], "undecode/rows", perm=[0, 2, 1])

    def columns(name: str, indices: range) -> str:
        picks = constant(f"undecode/{name}/picks", indices, np.int64)
        return add("Gather", [table, picks], f"undecode/{name}", axis=2)

    def with_constant(op: str, tensor: str, value: object) -> str:
        return add(op, [tensor, constant(f"{tensor}/{op}/by", value)], f"{tensor}/{op}")

    scores = columns("scores", range(4, 5 if layout.class_column else 4 + classes))
    if layout.class_column:
        is_own = with_constant("Equal", columns("class", range(5, 6)), range(classes))
        scores = add("Where", [is_own, scores, constant("undecode/zero", 0)], "undecode/by_class")
    limits = constant("undecode/least", _LEAST_SCORE), constant("undecode/most", 1 - _LEAST_SCORE)
    scores = add("Clip", [scores, *limits], "undecode/clipped")
    against = add("Sub", [constant("undecode/one", 1), scores], "undecode/against")
    logits = add("Log", [add("Div", [scores, against], "undecode/odds")], "undecode/logits")

    outwards = np.array([-1, -1, 1, 1])
    centres = np.arange(rows)[:, None] * [1, 0, 1, 0] + 0.5
    corners = with_constant("MatMul", columns("boxes", range(4)), layout.to_corners * outwards)
    terms = with_constant("Sub", corners, centres * outwards)

    shape = constant("undecode/shape", [1, -1, 1, rows], np.int64)
    maps = [
        add(
            "Reshape", [add("Transpose", [name], f"{name}/T", perm=[0, 2, 1]), shape], f"{name}/map"
        )
        for name in (logits, terms)
    ]
    _declare_outputs(editor, maps)
    return Headed(editor.finish(), (1,), 1)


def _with_outputs(editor: GraphEditor, names: list[str]) -> onnx.ModelProto:
    for node in editor.nodes:
        editor.keep(node)
    _declare_outputs(editor, names)
    return editor.finish()


def _declare_outputs(editor: GraphEditor, names: list[str]) -> None:
    editor.graph.ClearField("output")
    editor.graph.output.extend(
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * 4) for n in names
    )
