"""The backbone and two-way neck of YOLO11, which LSM-YOLO shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.attention import PartialAttention
from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.csp import C3k2, PoolingPyramid

Downsample = Callable[[int, int], nn.Module]
"""Builds a layer that halves a map, from its input and output widths."""


class Backbone(nn.Module):
    """Returns the features at strides 4, 8, 16 and 32.

    `stages` gives each one's entering, hidden and leaving width.
    """

    def __init__(
        self,
        stem_width: int,
        stages: Sequence[Sequence[int]],
        downsample: Downsample,
        *,
        activated_pooling: bool = True,
        even_attention: bool = False,
    ) -> None:
        super().__init__()
        self.stem = ConvNorm(3, stem_width, 3, 2)
        self.downsamples = nn.ModuleList()
        self.stages = nn.ModuleList()
        width = stem_width
        for index, (entering, hidden, leaving) in enumerate(stages):
            self.downsamples.append(
                downsample(width, entering) if index else ConvNorm(width, entering, 3, 2)
            )
            self.stages.append(C3k2(entering, leaving, hidden, deep=index >= 2))
            width = leaving
        self.pooling = PoolingPyramid(width, activated=activated_pooling)
        self.attention = PartialAttention(width, even=even_attention)

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        levels = []
        for downsample, stage in zip(self.downsamples, self.stages):
            x = stage(downsample(x))
            levels.append(x)
        return [*levels[:-1], self.attention(self.pooling(x))]


class Neck(nn.Module):
    """Passes features down to the finest level and back up. Widths are given finest first."""

    def __init__(
        self, inputs: Sequence[int], widths: Sequence[int], downsample: Downsample
    ) -> None:
        super().__init__()
        from_above = [*widths[1:-1], inputs[-1]]
        self.top_down = nn.ModuleList(
            C3k2(above + own, width, width // 2)
            for above, own, width in zip(from_above, inputs, widths)
        )
        self.downsamples = nn.ModuleList(downsample(width, width) for width in widths[:-1])
        self.bottom_up = nn.ModuleList(
            C3k2(below + own, width, width // 2, deep=level == len(widths) - 1)
            for level, (below, own, width) in enumerate(zip(widths, from_above, widths[1:]), 1)
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        levels = list(levels)
        for index in reversed(range(len(self.top_down))):
            above = functional.interpolate(levels[index + 1], scale_factor=2.0)
            levels[index] = self.top_down[index](torch.cat([above, levels[index]], 1))
        for index, (downsample, block) in enumerate(zip(self.downsamples, self.bottom_up)):
            levels[index + 1] = block(torch.cat([downsample(levels[index]), levels[index + 1]], 1))
        return levels
