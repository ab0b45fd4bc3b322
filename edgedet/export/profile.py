"""A target's profile, from the export/ folder."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Callable, Collection

import onnx
import yaml

from edgedet.errors import EdgedetError, choices_hint
from edgedet.export.passes.channels_last import outputs_by_matmul, pool_by_conv, upsample_by_gather
from edgedet.export.passes.deform import as_onnx_op, as_plugin_nodes, as_standard_ops
from edgedet.export.passes.half import to_half
from edgedet.export.passes.pack_stem import pack_stem
from edgedet.export.passes.quantize import Ranges, quantize, quantize_conv_inputs
from edgedet.export.passes.sparse_boxes import sparse_boxes
from edgedet.export.passes.symmetric import quantize_symmetric
from edgedet.export.passes.tpu import rewrite_for_tpu
from edgedet.zoo import DATA_ROOT


@dataclass(frozen=True)
class Profile:
    summary: str
    backend: str
    default_precision: str
    """Or "fastest", for the fastest here that passes the gate."""
    precisions: dict[str, list[str]]
    for_openvino: dict[str, list[str]] = field(default_factory=dict)

    def with_whole_layers(self) -> Profile:
        """Every layer's output keeps the shape that it has in the float graph."""
        precisions = {
            precision: [name for name in passes if name != "sparse_boxes"]
            for precision, passes in self.precisions.items()
        }
        return replace(self, precisions=precisions)

    def lower(
        self,
        model: onnx.ModelProto,
        precision: str,
        ranges: Ranges,
        *,
        spared: Collection[str] = (),
        plugin: bool = False,
    ) -> onnx.ModelProto:
        passes: dict[str, Callable[[onnx.ModelProto], onnx.ModelProto]] = {
            "deform": as_plugin_nodes if plugin else as_standard_ops,
            "deform_as_onnx_op": as_onnx_op,
            "outputs_by_matmul": outputs_by_matmul,
            "pack_stem": pack_stem,
            "pool_by_conv": pool_by_conv,
            "quantize": partial(quantize, ranges=ranges),
            "quantize_conv_inputs": partial(quantize_conv_inputs, ranges=ranges),
            "quantize_symmetric": partial(quantize_symmetric, ranges=ranges, spared=spared),
            "rewrite_for_tpu": partial(rewrite_for_tpu, ranges=ranges),
            "sparse_boxes": sparse_boxes,
            "to_half": to_half,
            "upsample_by_gather": upsample_by_gather,
        }
        for name in self.precisions[precision]:
            model = passes[name](model)
        return model


def load_profile(target: str) -> Profile:
    files = {path.stem: path for path in sorted((DATA_ROOT / "export").glob("*.yaml"))}
    if target not in files:
        raise EdgedetError(f"There is no target '{target}'. {choices_hint(target, files)}")
    return Profile(**yaml.safe_load(files[target].read_text(encoding="utf-8")))
