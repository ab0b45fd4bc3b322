"""Measuring, once and on the float graph, the range of every tensor that INT8 may round."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor, exposing
from edgedet.export.images import LoadImage
from edgedet.export.passes.deform import as_standard_ops
from edgedet.export.passes.quantize import Ranges
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.decode import logit
from edgedet.runtime.pipeline import Pipeline
from edgedet.settings import ModelSettings

# Of the images' extremes, so that one odd image cannot coarsen every other.
_PERCENTILE = 90
# SiLU is within 0.003 of zero below this, so lower inputs need no steps of their own.
_SILU_FLOOR = -8.0
_HEADROOM = 1.25
# Scores of 0.0003, under any useful threshold, and 0.98.
_LOGIT_FLOOR, _LEAST_LOGIT_CEILING = -8.0, 4.0


def calibrate(
    model: onnx.ModelProto, settings: ModelSettings, images: Sequence[LoadImage]
) -> tuple[Ranges, int]:
    """The ranges, and how many objects the model found. Inputs with none count only if all are."""
    editor = GraphEditor(model)
    shapes = editor.shapes()
    outputs = [output.name for output in editor.graph.output]
    names = [name for name in shapes if name not in outputs]
    least_logit = logit(settings.confidence)
    extremes, with_objects = [], []

    def record(outputs: Sequence[np.ndarray], tensors: Sequence[np.ndarray]) -> None:
        extremes.append([(tensor.min(), tensor.max()) for tensor in tensors])
        with_objects.append(any(logits.max() >= least_logit for logits in outputs[::2]))

    objects = observe(model, settings, images, names, record)
    table = np.array(extremes)[with_objects if any(with_objects) else slice(None)]
    lows = np.percentile(table[..., 0], 100 - _PERCENTILE, axis=0, method="lower")
    highs = np.percentile(table[..., 1], _PERCENTILE, axis=0, method="higher")
    ranges = {
        name: (max(low, _SILU_FLOOR) if _feeds_only_silu(editor, name) else low, high)
        for name, low, high in zip(names, lows.tolist(), highs.tolist())
    }
    # Clipping a gate or an output would change every result, or cap the size of a box.
    last_convs = [editor.producer[name].input[0] for name in outputs]
    for index, name in enumerate(names):
        if name in last_convs or shapes[name][2:] == (1, 1):
            low, high = _HEADROOM * table[:, index].min(), _HEADROOM * table[:, index].max()
            if name in last_convs[::2]:
                low, high = _LOGIT_FLOOR, max(high, _LEAST_LOGIT_CEILING)
            ranges[name] = float(low), float(high)
    return ranges, objects


def observe(
    model: onnx.ModelProto,
    settings: ModelSettings,
    images: Sequence[LoadImage],
    names: Sequence[str],
    watch: Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None],
) -> int:
    """Show `watch` each input's outputs and named tensors. Returns the number of objects found.

    Images are scaled and tiled as in prediction.
    """
    count = len(model.graph.output)
    session = OnnxRuntime(exposing(as_standard_ops(model), names).SerializeToString())

    def network(pixels: np.ndarray) -> list[np.ndarray]:
        tensors = session(pixels)
        watch(tensors[:count], tensors[count:])
        return tensors[:count]

    detect = Pipeline(network, settings, confidence=settings.confidence)
    return sum(len(detect(load())) for load in images)


def _feeds_only_silu(editor: GraphEditor, name: str) -> bool:
    by_op = {node.op_type: node for node in editor.consumers[name]}
    return (
        len(editor.consumers[name]) == 2
        and set(by_op) == {"Sigmoid", "Mul"}
        and by_op["Sigmoid"].output[0] in by_op["Mul"].input
    )
