"""YOLO11, the papers' baseline."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.pyramid import Backbone, Neck
from edgedet.models.network import DetectionNetwork

_BOX_WIDTH = 64


class Network(DetectionNetwork):
    def __init__(
        self,
        classes: int,
        *,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        neck_widths: Sequence[int],
        activated_pooling: bool = True,
    ) -> None:
        class_width = max(neck_widths[0], min(classes, 100))
        super().__init__(
            classes, strides=(8, 16, 32), class_width=class_width, box_width=_BOX_WIDTH, box_bins=16
        )
        self.backbone = Backbone(
            stem_width, stages, _strided_conv, activated_pooling=activated_pooling
        )
        self.neck = Neck([stage[-1] for stage in stages[1:]], neck_widths, _strided_conv)
        self.class_towers = nn.ModuleList(
            nn.Sequential(_separable(width, class_width), _separable(class_width, class_width))
            for width in neck_widths
        )
        self.box_towers = nn.ModuleList(
            nn.Sequential(ConvNorm(width, _BOX_WIDTH, 3), ConvNorm(_BOX_WIDTH, _BOX_WIDTH, 3))
            for width in neck_widths
        )

    def features(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        levels = self.neck(self.backbone(images)[1:])
        return [
            (class_tower(x), box_tower(x))
            for x, class_tower, box_tower in zip(levels, self.class_towers, self.box_towers)
        ]


def _strided_conv(inputs: int, outputs: int) -> nn.Module:
    return ConvNorm(inputs, outputs, 3, 2)


def _separable(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, inputs, 3, groups=inputs), ConvNorm(inputs, outputs))
