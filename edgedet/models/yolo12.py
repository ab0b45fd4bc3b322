"""YOLO12, and LCW-YOLO, which is YOLO12 with CAIM and a lighter position conv."""

from __future__ import annotations

from collections.abc import Sequence

from torch import nn

from edgedet.errors import check_choice
from edgedet.models.layers.area_attention import POSITIONS, A2C2f, AreaBlock
from edgedet.models.layers.caim import ATTENTIONS, CAIM
from edgedet.models.layers.conv import strided_conv
from edgedet.models.layers.csp import C3k, C3k2
from edgedet.models.layers.pyramid import Backbone, Neck
from edgedet.models.yolo11 import TowerNetwork

_AREAS = {16: 4, 32: 1}
_CAIM_STRIDE = 8


class Network(TowerNetwork):
    def __init__(
        self,
        classes: int,
        *,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        neck_widths: Sequence[int],
        all_deep: bool = False,
        position: str = "7x7",
        caim: str = "none",
        caim_attention: str = "rmcam",
    ) -> None:
        check_choice("position", position, POSITIONS)
        check_choice("caim", caim, ("none", "backbone", "neck"))
        check_choice("caim_attention", caim_attention, ATTENTIONS)

        def stage(stride: int, inputs: int, outputs: int, hidden: int) -> nn.Module:
            if stride == _CAIM_STRIDE and caim == "backbone":
                return CAIM(inputs, outputs, hidden, caim_attention)
            if stride not in _AREAS:
                return C3k2(inputs, outputs, hidden, deep=all_deep)
            pairs = (
                nn.Sequential(*(AreaBlock(hidden, _AREAS[stride], position) for _ in range(2)))
                for _ in range(2)
            )
            return A2C2f(inputs, outputs, hidden, pairs)

        def blend(stride: int, inputs: int, outputs: int, hidden: int) -> nn.Module:
            if stride == _CAIM_STRIDE and caim == "neck":
                return CAIM(inputs, outputs, hidden, caim_attention)
            if stride == 32:
                return C3k2(inputs, outputs, hidden, deep=True)
            return A2C2f(inputs, outputs, hidden, [C3k(hidden)])

        backbone = Backbone(stem_width, stages, strided_conv, stage)
        neck = Neck(stages, neck_widths, strided_conv, blend)
        super().__init__(classes, backbone, neck, neck_widths)
