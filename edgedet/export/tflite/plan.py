"""Which INT8 steps each tensor gets, under TFLite's rules."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto

from edgedet.export.graph import GraphEditor, join_groups
from edgedet.export.passes.quantize import PIXEL_RANGE, Ranges, steps

# TFLite makes these ops' inputs and outputs share their steps.
_SHARING = {
    "AveragePool",
    "Concat",
    "Max",
    "MaxPool",
    "Reshape",
    "Resize",
    "Slice",
    "Split",
    "Transpose",
}
_ABSORBING_RELU = {"Add", "Conv", "Mul", "Sub"}
_PROBABILITIES = (0.0, 255 / 256)
# Old interpreters abort on a step far finer than its op's inputs'.
_NARROWEST = 1e-3


class Steps(NamedTuple):
    scale: float
    zero: int

    @classmethod
    def covering(cls, low: float, high: float) -> Steps:
        scale, zero = steps(low, max(high, min(low, 0) + _NARROWEST))
        return cls(float(scale), zero - 128)


@dataclass(frozen=True)
class Plan:
    group: dict[str, str]
    """For each tensor, the one whose steps it takes."""
    steps: dict[str, Steps]
    fixed: frozenset[str]
    """The groups whose steps may not be tuned."""

    def __getitem__(self, tensor: str) -> Steps:
        return self.steps[self.group[tensor]]


def make_plan(model: onnx.ModelProto, ranges: Ranges) -> Plan:
    editor = GraphEditor(model)
    group = _groups(editor)
    limits: dict[str, list[tuple[float, float]]] = {name: [] for name in group.values()}
    fixed = set()
    for node in editor.nodes:
        name, own = node.output[0], imposed_range(editor, node)
        readers = [reader.op_type for reader in editor.consumers[name]]
        # Below a maximum's own range, its inputs' values make no difference.
        follows_reader = absorbs_relu(editor, node) or (readers == ["Max"] and not own)
        if own:
            fixed.add(group[name])
        if node.op_type == "Max" or not (node.op_type in _SHARING or follows_reader):
            limits[group[name]].append(own or ranges[name])
    covering = {name: Steps.covering(np.min(each), np.max(each)) for name, each in limits.items()}
    return Plan(group, covering, frozenset(fixed))


def imposed_range(editor: GraphEditor, node: NodeProto) -> tuple[float, float] | None:
    """The range that an op writes in, whatever calibration found."""
    if node.op_type == "Clip":
        low, high = (float(editor.value(name)) for name in node.input[1:])
        return low, high
    return {"Cast": PIXEL_RANGE, "Sigmoid": _PROBABILITIES, "Softmax": _PROBABILITIES}.get(
        node.op_type
    )


def absorbs_relu(editor: GraphEditor, node: NodeProto) -> bool:
    return node.op_type in _ABSORBING_RELU and editor.after_relu(node) != node.output[0]


def _groups(editor: GraphEditor) -> dict[str, str]:
    ties = [[*node.input, *node.output] for node in editor.nodes if node.op_type in _SHARING]
    fused = (node for node in editor.nodes if absorbs_relu(editor, node))
    ties += [[node.output[0], editor.after_relu(node)] for node in fused]
    return join_groups(editor.producer, ties)
