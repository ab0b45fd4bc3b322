"""Which layers INT8 harms most."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import onnx

from edgedet.export.calibration import observe
from edgedet.export.images import LoadImage
from edgedet.export.passes.quantize import Ranges, quantized_tensors, steps
from edgedet.settings import ModelSettings

_IMAGES = 4
_LAYERS = 3


def worst_layers(
    model: onnx.ModelProto, settings: ModelSettings, ranges: Ranges, images: Sequence[LoadImage]
) -> str:
    """Rounds each float tensor alone, so that a layer is never blamed for an earlier one."""
    rounded = {
        name: limits for name, limits in quantized_tensors(model, ranges).items() if name in ranges
    }
    noise, signal = np.zeros(len(rounded)), np.full(len(rounded), 1e-12)

    def measure(_: Sequence[np.ndarray], tensors: Sequence[np.ndarray]) -> None:
        for index, (tensor, limits) in enumerate(zip(tensors, rounded.values())):
            scale, zero = steps(*limits)
            error = np.rint(tensor / scale).clip(-zero, 255 - zero) * scale - tensor
            noise[index] += np.square(error).sum()
            signal[index] += np.square(tensor).sum()

    observe(model, settings, images[:_IMAGES], list(rounded), measure)
    worst = sorted(zip(np.sqrt(noise / signal), rounded), reverse=True)[:_LAYERS]
    return ", ".join(f"{_layer_name(name)} ({error:.1%} error)" for error, name in worst)


def _layer_name(tensor: str) -> str:
    return tensor.strip("/").split("_output_")[0]
