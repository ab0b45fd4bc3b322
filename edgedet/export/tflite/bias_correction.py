"""Taking the mean of the rounding error out of each conv's bias (Nagel et al. 2019)."""

from __future__ import annotations

from collections import defaultdict
from typing import Sequence

import numpy as np
import onnx

from edgedet.export.calibration import observe
from edgedet.export.graph import GraphEditor, attribute
from edgedet.export.passes.quantize import Ranges
from edgedet.export.tflite.ops import kernel_scales, lower
from edgedet.export.tflite.plan import make_plan
from edgedet.export.tflite.tuning import Tuning
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.backends.tflite.interpreter import Interpreter
from edgedet.runtime.decode import as_floats
from edgedet.settings import ModelSettings


def correct_biases(
    model: onnx.ModelProto, ranges: Ranges, settings: ModelSettings, inputs: Sequence[np.ndarray]
) -> Tuning:
    """For the kernels' rounding in every conv, then for whatever still reaches the outputs."""
    editor = GraphEditor(model)
    tuning = Tuning("bias correction", _for_rounded_kernels(editor, settings, inputs))
    rounded = Interpreter(lower(tuning.apply(model), make_plan(model, ranges)), settings.strides)
    exact = OnnxRuntime(model.SerializeToString())
    errors, weights = defaultdict(list), defaultdict(list)
    for pixels in inputs:
        expected, actual = exact(pixels), as_floats(rounded(pixels))
        for index, output in enumerate(editor.graph.output):
            # Only cells with objects matter, and for a class's logit only its own objects.
            scores = 1 / (1 + np.exp(-expected[index - index % 2].clip(-30)))
            weight = (scores.max(3, keepdims=True) if index % 2 else scores) ** 2
            errors[output.name].append((weight * (actual[index] - expected[index])).sum((0, 1, 2)))
            weights[output.name].append(weight.sum((0, 1, 2)))
    for name in errors:
        bias = editor.producer[editor.producer[name].input[0]].input[2]
        # The 1 keeps a level with hardly any objects as it is.
        tuning.constants[bias] -= np.sum(errors[name], 0) / (1 + np.sum(weights[name], 0))
    return tuning


def _for_rounded_kernels(
    editor: GraphEditor, settings: ModelSettings, inputs: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    convs = [node for node in editor.nodes if node.op_type == "Conv" and len(node.input) > 2]
    names = list({conv.input[0]: None for conv in convs})
    means: list[list[np.ndarray]] = []

    def record(_: Sequence[np.ndarray], tensors: Sequence[np.ndarray]) -> None:
        means.append([tensor.mean((0, 2, 3)) for tensor in tensors])

    observe(editor.model, settings, [pixels[0].copy for pixels in inputs], names, record)
    mean_of = {name: np.mean(each, 0) for name, each in zip(names, zip(*means))}
    biases = {}
    for conv in convs:
        kernel, mean = editor.value(conv.input[1]), mean_of[conv.input[0]]
        scales = kernel_scales(kernel).reshape(-1, 1, 1, 1)
        error = (np.rint(kernel / scales) * scales - kernel).sum((2, 3))
        shift = error[:, 0] * mean if attribute(conv, "group", 1) > 1 else error @ mean
        biases[conv.input[2]] = editor.value(conv.input[2]) - shift
    return biases
