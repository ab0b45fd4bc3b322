"""The backbone and two-way neck that the YOLO families share. Each gives its own blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.attention import PartialAttention
from edgedet.models.layers.conv import strided_conv
from edgedet.models.layers.csp import C3k2, PoolingPyramid

Downsample = Callable[[int, int], nn.Module]
"""Builds a layer that halves a map, from its input and output widths."""
Block = Callable[[int, int, int, int], nn.Module]
"""Builds a block from its stride, and its input, output and hidden widths."""


def c3k2_deep_from(first_deep_stride: int) -> Block:
    return lambda stride, *widths: C3k2(*widths, deep=stride >= first_deep_stride)


class Backbone(nn.Module):
    """Returns the features at strides 4, 8, 16 and 32.

    `stages` gives each one's entering, hidden and leaving width.
    """

    def __init__(
        self, stem_width: int, stages: Sequence[Sequence[int]], downsample: Downsample, block: Block
    ) -> None:
        super().__init__()
        self.stem = strided_conv(3, stem_width)
        self.downsamples = nn.ModuleList()
        self.stages = nn.ModuleList()
        width = stem_width
        for index, (entering, hidden, leaving) in enumerate(stages):
            self.downsamples.append((downsample if index else strided_conv)(width, entering))
            self.stages.append(block(4 << index, entering, leaving, hidden))
            width = leaving

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        levels = []
        for downsample, stage in zip(self.downsamples, self.stages):
            x = stage(downsample(x))
            levels.append(x)
        return levels


class PooledBackbone(Backbone):
    """YOLO11's, which ends in a pooling pyramid and self-attention."""

    def __init__(
        self,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        downsample: Downsample,
        block: Block,
        *,
        activated_pooling: bool = True,
        even_attention: bool = False,
    ) -> None:
        super().__init__(stem_width, stages, downsample, block)
        self.pooling = PoolingPyramid(stages[-1][-1], activated=activated_pooling)
        self.attention = PartialAttention(stages[-1][-1], even=even_attention)

    def forward(self, images: Tensor) -> list[Tensor]:
        *levels, coarsest = super().forward(images)
        return [*levels, self.attention(self.pooling(coarsest))]


class Neck(nn.Module):
    """Passes features down to the finest level and back up.

    `widths` are those of its levels, finest first, which are the backbone's coarsest ones.
    """

    def __init__(
        self,
        stages: Sequence[Sequence[int]],
        widths: Sequence[int],
        downsample: Downsample,
        block: Block,
    ) -> None:
        super().__init__()
        inputs = [stage[-1] for stage in stages[-len(widths) :]]
        strides = (4, 8, 16, 32)[-len(widths) :]
        from_above = [*widths[1:-1], inputs[-1]]
        self.top_down = nn.ModuleList(
            block(stride, above + own, width, width // 2)
            for stride, above, own, width in zip(strides, from_above, inputs, widths)
        )
        self.downsamples = nn.ModuleList(downsample(width, width) for width in widths[:-1])
        self.bottom_up = nn.ModuleList(
            block(stride, below + own, width, width // 2)
            for stride, below, own, width in zip(strides[1:], widths, from_above, widths[1:])
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = levels[-1 - len(self.top_down) :]
        for index in reversed(range(len(self.top_down))):
            above = functional.interpolate(levels[index + 1], scale_factor=2.0)
            levels[index] = self.top_down[index](torch.cat([above, levels[index]], 1))
        for index, (downsample, block) in enumerate(zip(self.downsamples, self.bottom_up)):
            levels[index + 1] = block(torch.cat([downsample(levels[index]), levels[index + 1]], 1))
        return levels
