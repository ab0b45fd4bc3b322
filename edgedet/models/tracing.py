"""From PyTorch to ONNX: the one step of an export that needs torch."""

from __future__ import annotations

import io
import warnings
from pathlib import Path

import onnx
import torch

from edgedet.models.loading import load_model
from edgedet.models.weights import Model

# The newest that TensorRT 8.5 parses.
_OPSET = 17


def trace_file(path: Path) -> tuple[onnx.ModelProto, Model]:
    model = load_model(path)
    return trace(model), model


def trace(model: Model) -> onnx.ModelProto:
    """The network as it stands, with a free input size and each deformable conv as one node."""
    content = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The newer exporter is many times slower and cannot write this opset.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model.network,
            (torch.zeros(1, 3, 64, 64),),
            content,  # type: ignore[arg-type]
            input_names=["images"],
            dynamic_axes={"images": {2: "height", 3: "width"}},
            opset_version=_OPSET,
            do_constant_folding=False,  # it would fold batch norm under names of its own
            dynamo=False,
        )
    return onnx.load_from_string(content.getvalue())
