"""A target's profile, from the export/ folder."""

from __future__ import annotations

from dataclasses import dataclass

import onnx
import yaml

from edgedet.errors import EdgedetError, choices_hint
from edgedet.export.passes.channels_last import outputs_by_matmul, pool_by_conv, upsample_by_gather
from edgedet.export.passes.pack_stem import pack_stem
from edgedet.export.passes.quantize import Ranges, quantize
from edgedet.zoo import DATA_ROOT

_REWRITES = {
    rewrite.__name__: rewrite
    for rewrite in (outputs_by_matmul, pack_stem, pool_by_conv, upsample_by_gather)
}


@dataclass(frozen=True)
class Profile:
    summary: str
    precisions: dict[str, list[str]]

    def lower(self, model: onnx.ModelProto, precision: str, ranges: Ranges) -> onnx.ModelProto:
        for name in self.precisions[precision]:
            model = quantize(model, ranges) if name == "quantize" else _REWRITES[name](model)
        return model


def load_profile(target: str) -> Profile:
    files = {path.stem: path for path in sorted((DATA_ROOT / "export").glob("*.yaml"))}
    if target not in files:
        raise EdgedetError(f"There is no target '{target}'. {choices_hint(target, files)}")
    return Profile(**yaml.safe_load(files[target].read_text(encoding="utf-8")))
