"""Opening any file of weights as a PyTorch model."""

from __future__ import annotations

from pathlib import Path

from edgedet.errors import EdgedetError
from edgedet.locate import CHECKPOINT_SUFFIX, ONNX_SUFFIX, is_bundle
from edgedet.models.ultralytics import load_checkpoint
from edgedet.models.weights import Model, load_weights


def load_model(path: Path) -> Model:
    if is_bundle(path) or path.suffix.lower() == ONNX_SUFFIX:
        raise EdgedetError(
            f"{path} is an export, and this needs PyTorch weights. "
            "Give the run, shipped weights or .pt that it was exported from."
        )
    return load_checkpoint(path) if path.suffix.lower() == CHECKPOINT_SUFFIX else load_weights(path)
