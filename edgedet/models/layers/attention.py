"""YOLO11's self-attention on half the channels of its coarsest level (C2PSA)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.conv import ConvNorm


class SelfAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(1, channels // 64)
        self.value_width = channels // self.heads
        self.key_width = self.value_width // 2
        self.qkv = ConvNorm(channels, 2 * channels, activation=nn.Identity)
        self.position = ConvNorm(channels, channels, 3, groups=channels, activation=nn.Identity)
        self.project = ConvNorm(channels, channels, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        by_head = self.qkv(x).reshape(x.shape[0], self.heads, 2 * self.value_width, -1)
        query, key, value = by_head.split([self.key_width, self.key_width, self.value_width], 2)
        weights = (query.transpose(2, 3) @ key * self.key_width**-0.5).softmax(3)
        attended = (value @ weights.transpose(2, 3)).reshape(x.shape)
        return self.project(attended + self.position(value.reshape(x.shape)))


class EvenAttention(nn.Module):
    """Attends to all cells alike, so it needs no product of two computed matrices."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value = ConvNorm(channels, channels, activation=nn.Identity)
        self.position = ConvNorm(channels, channels, 3, groups=channels, activation=nn.Identity)
        self.project = ConvNorm(channels, channels, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        value = self.value(x)
        return self.project(self.position(value) + functional.adaptive_avg_pool2d(value, 1))


class PartialAttention(nn.Module):
    def __init__(self, channels: int, *, even: bool = False) -> None:
        super().__init__()
        self.hidden = channels // 2
        self.enter = ConvNorm(channels, channels)
        self.attention = (EvenAttention if even else SelfAttention)(self.hidden)
        self.feed_forward = nn.Sequential(
            ConvNorm(self.hidden, channels), ConvNorm(channels, self.hidden, activation=nn.Identity)
        )
        self.leave = ConvNorm(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, refined = self.enter(x).split([self.hidden, self.hidden], 1)
        refined = refined + self.attention(refined)
        refined = refined + self.feed_forward(refined)
        return self.leave(torch.cat([bypass, refined], 1))
