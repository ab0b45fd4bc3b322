"""YOLO11, the wheat paper's baseline, and the head that it shares with YOLO12."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm, strided_conv
from edgedet.models.layers.pyramid import Neck, PooledBackbone, c3k2_deep_from
from edgedet.models.network import DetectionNetwork

_BOX_WIDTH = 64


class TowerNetwork(DetectionNetwork):
    """Has a tower for classes and one for boxes at each level."""

    def __init__(
        self, classes: int, backbone: nn.Module, neck: Neck, widths: Sequence[int]
    ) -> None:
        class_width = max(widths[0], min(classes, 100))
        super().__init__(
            classes, strides=(8, 16, 32), class_width=class_width, box_width=_BOX_WIDTH, box_bins=16
        )
        self.backbone, self.neck = backbone, neck
        self.class_towers = nn.ModuleList(
            nn.Sequential(_separable(width, class_width), _separable(class_width, class_width))
            for width in widths
        )
        self.box_towers = nn.ModuleList(
            nn.Sequential(ConvNorm(width, _BOX_WIDTH, 3), ConvNorm(_BOX_WIDTH, _BOX_WIDTH, 3))
            for width in widths
        )

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(images))

    def head_features(self, levels: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        return [
            (class_tower(x), box_tower(x))
            for x, class_tower, box_tower in zip(levels, self.class_towers, self.box_towers)
        ]


class Network(TowerNetwork):
    def __init__(
        self,
        classes: int,
        *,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        neck_widths: Sequence[int],
        all_deep: bool = False,
        activated_pooling: bool = True,
    ) -> None:
        stage, blend = (c3k2_deep_from(0 if all_deep else stride) for stride in (16, 32))
        backbone = PooledBackbone(
            stem_width, stages, strided_conv, stage, activated_pooling=activated_pooling
        )
        neck = Neck(stages, neck_widths, strided_conv, blend)
        super().__init__(classes, backbone, neck, neck_widths)


def _separable(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, inputs, 3, groups=inputs), ConvNorm(inputs, outputs))
