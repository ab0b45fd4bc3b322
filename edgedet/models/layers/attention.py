"""Self-attention, and YOLO11's use of it on half the channels of its coarsest level (C2PSA)."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.conv import ConvNorm, depthwise


class SelfAttention(nn.Module):
    """Cells attend to those of their own area: one of `areas` equal runs in reading order."""

    def __init__(
        self,
        channels: int,
        *,
        value_width: int = 64,
        key_width: int = 32,
        areas: int = 1,
        position: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.heads, self.areas = max(1, channels // value_width), areas
        self.key_width, self.value_width = key_width, channels // self.heads
        self.qkv = ConvNorm(channels, channels + 2 * self.heads * key_width, activation=nn.Identity)
        self.position = position or depthwise(channels, 3)
        self.project = ConvNorm(channels, channels, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        widths = [self.key_width, self.key_width, self.value_width]
        qkv, batch = self.qkv(x), x.shape[0]
        # Every tensor keeps four axes and its batch, as an Edge TPU demands.
        if self.areas > 1:
            qkv = qkv.reshape(batch, self.heads * sum(widths), self.areas, -1).transpose(1, 2)
        by_head = qkv.reshape(batch, self.areas * self.heads, sum(widths), -1)
        query, key, value = by_head.split(widths, 2)
        weights = (query.transpose(2, 3) @ key * self.key_width**-0.5).softmax(3)
        attended = self._as_map(value @ weights.transpose(2, 3), x)
        return self.project(attended + self.position(self._as_map(value, x)))

    def _as_map(self, by_head: Tensor, like: Tensor) -> Tensor:
        if self.areas > 1:
            channels = self.heads * self.value_width
            by_head = by_head.reshape(like.shape[0], self.areas, channels, -1).transpose(1, 2)
        return by_head.reshape(like.shape)


class EvenAttention(nn.Module):
    """Attends to all cells alike, so it needs no product of two computed matrices."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.value = ConvNorm(channels, channels, activation=nn.Identity)
        self.position = depthwise(channels, 3)
        self.project = ConvNorm(channels, channels, activation=nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        value = self.value(x)
        return self.project(self.position(value) + functional.adaptive_avg_pool2d(value, 1))


def feed_forward(channels: int) -> nn.Module:
    return nn.Sequential(
        ConvNorm(channels, 2 * channels), ConvNorm(2 * channels, channels, activation=nn.Identity)
    )


class PartialAttention(nn.Module):
    def __init__(self, channels: int, *, even: bool = False) -> None:
        super().__init__()
        self.hidden = channels // 2
        self.enter = ConvNorm(channels, channels)
        self.attention = (EvenAttention if even else SelfAttention)(self.hidden)
        self.feed_forward = feed_forward(self.hidden)
        self.leave = ConvNorm(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        bypass, refined = self.enter(x).split([self.hidden, self.hidden], 1)
        refined = refined + self.attention(refined)
        refined = refined + self.feed_forward(refined)
        return self.leave(torch.cat([bypass, refined], 1))
