"""YOLO12's area-attention block (A2C2f), and LCW-YOLO's lighter form of it (LA2C2f)."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from edgedet.models.layers.attention import SelfAttention, feed_forward
from edgedet.models.layers.conv import ConvNorm, depthwise

_HEAD_WIDTH = 32


class ParallelPosition(nn.Module):
    """LCW-YOLO's equations 4 and 5.

    Only a 1x1 conv that mixes each channel's own two branches fits the paper's parameter count.
    Its two weights are the gains of the branches' norms, so a sum is all that is left of it.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.fine, self.coarse = depthwise(channels, 3), depthwise(channels, 5)

    def forward(self, x: Tensor) -> Tensor:
        return self.fine(x) + self.coarse(x)


class SplicedPosition(nn.Module):
    """Table 6's direct splicing: each branch serves half the channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.half_width = channels // 2
        self.fine, self.coarse = depthwise(self.half_width, 3), depthwise(self.half_width, 5)

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split([self.half_width] * 2, 1)
        return torch.cat([self.fine(first), self.coarse(second)], 1)


POSITIONS: dict[str, Callable[[int], nn.Module]] = {
    "7x7": lambda channels: depthwise(channels, 7),
    "parallel": ParallelPosition,
    "spliced": SplicedPosition,
    "sequential": lambda channels: nn.Sequential(depthwise(channels, 3), depthwise(channels, 5)),
}


class AreaBlock(nn.Module):
    def __init__(self, channels: int, areas: int, position: str) -> None:
        super().__init__()
        self.attention = SelfAttention(
            channels,
            value_width=_HEAD_WIDTH,
            key_width=_HEAD_WIDTH,
            areas=areas,
            position=POSITIONS[position](channels),
        )
        self.feed_forward = feed_forward(channels)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class A2C2f(nn.Module):
    """Narrows its features, refines them block by block, and mixes every step's result."""

    def __init__(self, inputs: int, outputs: int, hidden: int, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.enter = ConvNorm(inputs, hidden)
        self.blocks = nn.ModuleList(blocks)
        self.leave = ConvNorm((1 + len(self.blocks)) * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        steps = [self.enter(x)]
        for block in self.blocks:
            steps.append(block(steps[-1]))
        return self.leave(torch.cat(steps, 1))
