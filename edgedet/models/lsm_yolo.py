"""LSM-YOLO: YOLO11 with LAE for downsampling, a stride-4 level and a Dynamic Head."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.dynamic_head import DynamicHead
from edgedet.models.layers.lae import LAE
from edgedet.models.layers.pyramid import Backbone, Neck
from edgedet.models.network import DetectionNetwork


class Network(DetectionNetwork):
    def __init__(
        self,
        classes: int,
        *,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        neck_widths: Sequence[int],
        head_width: int,
        for_tpu: bool = False,
    ) -> None:
        """An Edge TPU cannot sample, and runs matrix products at some sizes only."""
        super().__init__(
            classes,
            strides=(4, 8, 16, 32),
            class_width=head_width,
            box_width=head_width,
            box_bins=16,
        )
        self.backbone = Backbone(stem_width, stages, _lae, even_attention=for_tpu)
        self.neck = Neck([stage[-1] for stage in stages], neck_widths, _lae)
        self.laterals = nn.ModuleList(
            nn.Identity() if width == head_width else ConvNorm(width, head_width)
            for width in neck_widths
        )
        self.head = DynamicHead(len(neck_widths), head_width, fixed_grid=for_tpu)

    def features(self, images: Tensor) -> list[tuple[Tensor, Tensor]]:
        levels = self.neck(self.backbone(images))
        levels = self.head([lateral(x) for lateral, x in zip(self.laterals, levels)])
        return [(x, x) for x in levels]


def _lae(inputs: int, outputs: int) -> nn.Module:
    if inputs != outputs:
        raise ValueError(f"LAE keeps its width: expected {inputs} outputs, received {outputs}.")
    return LAE(inputs)
