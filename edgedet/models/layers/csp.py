"""YOLO11's cross-stage partial blocks (C3k, C3k2) and its pooling pyramid (SPPF)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm


class Bottleneck(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.enter = ConvNorm(channels, hidden, 3)
        self.leave = ConvNorm(hidden, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.leave(self.enter(x))


class C3k(nn.Module):
    """Two bottlenecks on half the width, beside a bypass."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.enter = ConvNorm(channels, half)
        self.blocks = nn.Sequential(Bottleneck(half, half), Bottleneck(half, half))
        self.bypass = ConvNorm(channels, half)
        self.leave = ConvNorm(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(torch.cat([self.blocks(self.enter(x)), self.bypass(x)], 1))


class C3k2(nn.Module):
    """Splits its features in two, refines one half, and mixes all three."""

    def __init__(self, inputs: int, outputs: int, hidden: int, *, deep: bool = False) -> None:
        super().__init__()
        self.hidden = hidden
        self.enter = ConvNorm(inputs, 2 * hidden)
        self.block = C3k(hidden) if deep else Bottleneck(hidden, hidden // 2)
        self.leave = ConvNorm(3 * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        halves = self.enter(x)
        return self.leave(torch.cat([halves, self.block(halves[:, self.hidden :])], 1))


class PoolingPyramid(nn.Module):
    def __init__(self, channels: int, *, activated: bool) -> None:
        super().__init__()
        activation = nn.SiLU if activated else nn.Identity
        self.enter = ConvNorm(channels, channels // 2, activation=activation)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.leave = ConvNorm(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.enter(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        return self.leave(torch.cat(pyramid, 1))
