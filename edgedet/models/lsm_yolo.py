"""LSM-YOLO: YOLO11 with LAE for downsampling, a stride-4 level and a Dynamic Head."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from edgedet.errors import check_choice
from edgedet.models.layers.conv import ConvNorm, strided_conv
from edgedet.models.layers.dynamic_head import DynamicHead
from edgedet.models.layers.gates import CBAM, EachLevel, ResidualSelfAttention, SqueezeExcite
from edgedet.models.layers.lae import LAE
from edgedet.models.layers.pyramid import Neck, PooledBackbone, c3k2_deep_from
from edgedet.models.network import DetectionNetwork

_LEVEL_HEADS = {
    "plain": nn.Identity,
    "se": SqueezeExcite,
    "cbam": CBAM,
    "self-attention": ResidualSelfAttention,
}
# Its memory grows with the square of the cells: 17 GB a photo at stride 4 and 1024 px.
_FINEST_SELF_ATTENTION = 16


class Network(DetectionNetwork):
    def __init__(
        self,
        classes: int,
        *,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        neck_widths: Sequence[int],
        head_width: int,
        lae: bool = True,
        p2: bool = True,
        head: str = "dynamic",
        for_tpu: bool = False,
    ) -> None:
        """An Edge TPU cannot sample, and runs matrix products at some sizes only."""
        check_choice("head", head, ("dynamic", *_LEVEL_HEADS))
        strides = (4, 8, 16, 32) if p2 else (8, 16, 32)
        super().__init__(
            classes, strides=strides, class_width=head_width, box_width=head_width, box_bins=16
        )
        widths, downsample = neck_widths[-len(strides) :], _lae if lae else strided_conv
        self.backbone = PooledBackbone(
            stem_width, stages, downsample, c3k2_deep_from(16), even_attention=for_tpu
        )
        self.neck = Neck(stages, widths, downsample, c3k2_deep_from(32))
        self.laterals = EachLevel(
            nn.Identity() if width == head_width else ConvNorm(width, head_width)
            for width in widths
        )
        self.head: nn.Module
        if head == "dynamic":
            self.head = DynamicHead(len(strides), head_width, fixed_grid=for_tpu)
        else:
            self.head = EachLevel(_level_head(head, head_width, stride) for stride in strides)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return self.laterals(self.neck(self.backbone(images)))

    def head_features(self, levels: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        return [(x, x) for x in self.head(levels)]


def _level_head(kind: str, channels: int, stride: int) -> nn.Module:
    """A conv stands where the Dynamic Head has its deformable one."""
    too_fine = kind == "self-attention" and stride < _FINEST_SELF_ATTENTION
    attention = _LEVEL_HEADS["plain" if too_fine else kind](channels)
    return nn.Sequential(ConvNorm(channels, channels, 3), attention)


def _lae(inputs: int, outputs: int) -> nn.Module:
    if inputs != outputs:
        raise ValueError(f"LAE keeps its width: expected {inputs} outputs, received {outputs}.")
    return LAE(inputs)
