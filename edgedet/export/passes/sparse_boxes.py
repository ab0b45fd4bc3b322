"""Computing box terms only at the cells whose score passes a threshold.

A YOLO head spends a quarter of the network's multiplications on boxes that are never read.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from edgedet.contract import LEAST_LOGIT
from edgedet.export.graph import CHANNELS_FIRST, CHANNELS_LAST, GraphEditor, attribute

_CELL_BY_CELL = {"Add", "DequantizeLinear", "Mul", "QuantizeLinear", "Relu", "Sigmoid"}


class _Cells(NamedTuple):
    """The names of two tensors that describe some cells of a level."""

    chosen: str
    """Their indices, in reading order."""
    rank: str
    """For every cell of the level, its place among the chosen."""


def sparse_boxes(model: onnx.ModelProto) -> onnx.ModelProto:
    """With its new input left out, the graph computes every cell, as before."""
    editor = GraphEditor(model)
    outputs = editor.graph.output
    towers = [_tower(editor, boxes.name) for boxes in outputs[1::2]]
    if not any(towers):
        return model
    editor.graph.input.append(helper.make_tensor_value_info(LEAST_LOGIT, TensorProto.FLOAT, []))
    editor.constant(LEAST_LOGIT, -np.inf)
    resized = {node.output[0] for tower in towers for node in tower}
    for node in editor.nodes:
        if node.output[0] not in resized:
            editor.keep(node)
    for logits, boxes, tower in zip(outputs[::2], outputs[1::2], towers):
        if tower:
            _Level(editor, logits.name, boxes).compute(tower)
    return editor.finish(resized)


def _tower(editor: GraphEditor, boxes: str) -> list[NodeProto]:
    """The nodes that serve `boxes` alone, from a 3x3 conv on, if they form a plain chain."""
    shared = {output.name for output in editor.graph.output} - {boxes}
    own = {boxes}
    for node in reversed(editor.nodes):
        if shared.intersection(node.output):
            shared.update(node.input)
        elif own.intersection(node.output):
            own.update(node.input)
    own -= shared
    varying = {editor.graph.input[0].name}
    depth: dict[str, int] = {}  # how many of the tower's 3x3 convs lie before each tensor
    tower = []
    for node in editor.nodes:
        depths = {depth.get(name, 0) for name in node.input if name in varying}
        if not depths:
            continue
        varying.update(node.output)
        widens = node.output[0] in own and _is_plain_conv(node, 3)
        if widens or max(depths):
            if len(depths) > 1 or not (widens or _reads_one_cell(editor, node)):
                return []
            depth[node.output[0]] = max(depths) + widens
            tower.append(node)
    return tower if depth.get(boxes) == sum(_is_plain_conv(node, 3) for node in tower) else []


def _is_plain_conv(node: NodeProto, side: int) -> bool:
    return (
        node.op_type == "Conv"
        and attribute(node, "kernel_shape") == [side] * 2
        and attribute(node, "pads", [0] * 4) == [side // 2] * 4
        and attribute(node, "strides", [1, 1]) == attribute(node, "dilations", [1, 1]) == [1, 1]
    )


def _reads_one_cell(editor: GraphEditor, node: NodeProto) -> bool:
    if node.op_type in _CELL_BY_CELL:
        return all(editor.value(name).ndim <= 1 for name in node.input if editor.is_constant(name))
    if node.op_type == "Transpose":
        return attribute(node, "perm") == CHANNELS_LAST
    if node.op_type == "MatMul":
        return editor.is_constant(node.input[1])
    return _is_plain_conv(node, 1)


class _Level:
    """Each conv reads the 3x3 patches of its cells, stacked in a column, and gives a column."""

    def __init__(self, editor: GraphEditor, logits: str, boxes: onnx.ValueInfoProto) -> None:
        self._editor, self._logits, self._name = editor, logits, boxes.name
        _, self._rows, self._columns, self._terms = (
            axis.dim_value for axis in boxes.type.tensor_type.shape.dim
        )
        self._shapes = editor.shapes()
        self._emitted = 0

    def compute(self, tower: list[NodeProto]) -> None:
        masks = [self._passing()]
        for _ in range(sum(_is_plain_conv(node, 3) for node in tower) - 1):
            masks.append(self._emit("MaxPool", masks[-1], kernel_shape=[3, 3], pads=[1] * 4))
        cells = None
        for node in tower:
            if _is_plain_conv(node, 3):
                given, cells = cells, self._cells(masks.pop())
                self._read_patches(node, given, cells)
            self._editor.keep(node)
        assert cells
        column = tower[-1].output[0] = f"{self._name}/column"
        by_cell = self._reshape(column, -1, self._terms)
        # A cell that did not pass gets another's terms, which saves clearing the output.
        rank = self._reshape(cells.rank, 1, self._rows, self._columns)
        self._editor.emit("Gather", [by_cell, rank], self._name)

    def _passing(self) -> str:
        """Ones and zeros. The first cell always passes, since a conv refuses an empty input."""
        best = self._emit("ReduceMax", self._logits, axes=[3], keepdims=0)
        passing = self._emit("GreaterOrEqual", best, LEAST_LOGIT)
        first = np.arange(self._rows * self._columns).reshape(1, 1, self._rows, -1) == 0
        passing = self._emit("Or", passing, self._constant(first, bool))
        return self._emit("Cast", passing, to=TensorProto.FLOAT)

    def _cells(self, mask: str) -> _Cells:
        flat = self._emit("Cast", self._reshape(mask, -1), to=TensorProto.INT32)
        count = self._emit("CumSum", flat, self._constant(0, np.int32))
        rank = self._emit("Sub", count, self._constant(1, np.int32))
        return _Cells(self._reshape(self._emit("NonZero", flat), -1), rank)

    def _read_patches(self, conv: NodeProto, given: _Cells | None, cells: _Cells) -> None:
        """`given` are the cells that the conv's input holds; all, if None."""
        editor, features = self._editor, conv.input[0]
        channels = self._shapes[features][1]
        neighbours = self._emit("Gather", self._neighbours(), cells.chosen)
        if given:
            rank = self._emit("Concat", given.rank, self._constant([-1], np.int32), axis=0)
            neighbours = self._emit("Gather", rank, neighbours)
        # Bytes move four times as fast as the floats that they stand for.
        source, zero, rounding = editor.producer[features], np.zeros((), np.float32), []
        if source.op_type == "DequantizeLinear":
            features, *rounding = source.input
            zero = editor.value(rounding[1])
        by_cell = self._reshape(self._emit("Transpose", features, perm=CHANNELS_LAST), -1, channels)
        padding = self._constant(np.full((1, channels), zero), zero.dtype)
        patches = self._emit("Gather", self._emit("Concat", by_cell, padding, axis=0), neighbours)
        patches = self._reshape(patches, 1, -1, 3, channels)
        patches = self._emit("Transpose", patches, perm=CHANNELS_FIRST)
        conv.input[0] = self._emit("DequantizeLinear", patches, *rounding) if rounding else patches
        groups = attribute(conv, "group", 1)
        conv.ClearField("attribute")
        conv.attribute.extend(
            [helper.make_attribute("strides", [3, 1]), helper.make_attribute("group", groups)]
        )

    def _neighbours(self) -> str:
        """Nine indices for each cell. Outside the level they are -1, the row of padding."""
        indices = np.arange(self._rows * self._columns).reshape(self._rows, -1)
        padded = np.pad(indices, 1, constant_values=-1)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).reshape(-1, 9)
        return self._editor.constant(f"{self._name}/neighbours", windows, np.int32)

    def _reshape(self, tensor: str, *shape: int) -> str:
        return self._emit("Reshape", tensor, self._constant(shape, np.int64))

    def _constant(self, value: object, dtype: object) -> str:
        return self._editor.constant(self._new_name(), value, dtype)

    def _emit(self, op: str, *inputs: str, **attributes: object) -> str:
        return self._editor.emit(op, list(inputs), self._new_name(), **attributes)

    def _new_name(self) -> str:
        self._emitted += 1
        return f"{self._name}/{self._emitted}"
