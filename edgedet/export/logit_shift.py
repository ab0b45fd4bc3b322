"""INT8 can raise or lower every score a little, and so every count. This takes that out."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import onnx

from edgedet.export.graph import GraphEditor
from edgedet.export.images import LoadImage
from edgedet.runtime.decode import logit
from edgedet.runtime.lane import Network
from edgedet.runtime.pipeline import Pipeline
from edgedet.settings import ModelSettings

# More than this is a broken network, which must fail the gate.
_LARGEST_SHIFT = 0.5


def measure_shift(
    exact: Network, rounded: Network, settings: ModelSettings, images: Sequence[LoadImage]
) -> float:
    """What to take off `rounded`'s logits for it to count as `exact` does in these images."""

    def logits(network: Network) -> np.ndarray:
        detect = Pipeline(network, settings, confidence=settings.confidence / 2)
        scores = np.concatenate([detect(load()).confidence for load in images]).clip(max=0.999)
        return np.sort(np.log(scores / (1 - scores)))[::-1]

    threshold = logit(settings.confidence)
    count, found = int((logits(exact) >= threshold).sum()), logits(rounded)
    if not 0 < count < len(found):
        return 0.0
    shift = found[count - 1 : count + 1].mean() - threshold
    return float(np.clip(shift, -_LARGEST_SHIFT, _LARGEST_SHIFT))


def without_shift(model: onnx.ModelProto, shift: float) -> onnx.ModelProto:
    if not shift:
        return model
    editor = GraphEditor(model)
    for output in editor.graph.output[::2]:
        conv = editor.producer[editor.producer[output.name].input[0]]
        # Under a new name, since levels with equal biases share one tensor.
        conv.input[2] = editor.constant(f"{output.name}/bias", editor.value(conv.input[2]) - shift)
    for node in editor.nodes:
        editor.keep(node)
    return editor.finish()
