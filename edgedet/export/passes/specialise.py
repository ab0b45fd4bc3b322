"""From the source graph to a simplified float graph of one input size."""

from __future__ import annotations

import onnx
import onnxsim

from edgedet.export.passes.contract import apply_contract
from edgedet.export.passes.deform import lower_deform_convs
from edgedet.settings import ModelSettings


def specialise(
    source: onnx.ModelProto, settings: ModelSettings, *, simplify: bool = True
) -> onnx.ModelProto:
    """The result holds standard ops only and, if simplified, declares every tensor's shape."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    model.graph.ClearField("value_info")
    axes = model.graph.input[0].type.tensor_type.shape.dim
    axes[3].dim_value, axes[2].dim_value = settings.size
    model = lower_deform_convs(model)
    if simplify:
        model, _ = onnxsim.simplify(model)
    # Last, because onnxsim would move the input's cast behind its transpose.
    return onnx.shape_inference.infer_shapes(apply_contract(model, settings), strict_mode=True)
