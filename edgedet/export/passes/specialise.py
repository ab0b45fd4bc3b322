"""From the source graph to a simplified float graph of one input size."""

from __future__ import annotations

import onnx

from edgedet.errors import is_installed
from edgedet.export.passes.contract import apply_contract
from edgedet.export.passes.deform import declare_shapes
from edgedet.export.passes.fold_constants import fold_constants
from edgedet.settings import ModelSettings


def specialise(
    source: onnx.ModelProto, settings: ModelSettings, *, simplify: bool = True
) -> onnx.ModelProto:
    """The result declares its tensors' shapes, and still has each deformable conv as one node."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    model.graph.ClearField("value_info")
    axes = model.graph.input[0].type.tensor_type.shape.dim
    axes[3].dim_value, axes[2].dim_value = settings.size
    if simplify:
        model = _simplify(declare_shapes(model))
    # Last, because onnxsim would move the input's cast behind its transpose.
    return declare_shapes(apply_contract(model, settings))


def _simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    if not is_installed("onnxsim"):  # it has no wheel for JetPack 5
        return fold_constants(model)
    import onnxsim

    return onnxsim.simplify(model)[0]
