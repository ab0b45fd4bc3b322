"""LCW-YOLO's CAIM: two multi-dimensional attention modules between two 1x1 convs."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.conv import ConvNorm


class MCAM(nn.Module):
    """Equations 6 to 8: a gate for each channel, row and column; here the three are averaged.

    A row's gate is a linear function of that row's mean features, so any input size will do.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel_gate = nn.Conv2d(channels, channels, 1)
        self.row_gate = nn.Conv2d(channels, 1, 1)
        self.column_gate = nn.Conv2d(channels, 1, 1)

    def gated(self, x: Tensor) -> list[Tensor]:
        return [
            x * self.channel_gate(functional.adaptive_avg_pool2d(x, 1)).sigmoid(),
            x * self.row_gate(x.mean(3, keepdim=True)).sigmoid(),
            x * self.column_gate(x.mean(2, keepdim=True)).sigmoid(),
        ]

    def forward(self, x: Tensor) -> Tensor:
        by_channel, by_row, by_column = self.gated(x)
        return (by_channel + by_row + by_column) * (1 / 3)


class RMCAM(MCAM):
    """Equations 9 and 10: a 1x1 conv mixes the input itself with the three gated forms."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.mix = ConvNorm(4 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([x, *self.gated(x)], 1))


ATTENTIONS: dict[str, type[MCAM]] = {"rmcam": RMCAM, "mcam": MCAM}


class CAIM(nn.Module):
    def __init__(self, inputs: int, outputs: int, hidden: int, attention: str) -> None:
        super().__init__()
        self.enter = ConvNorm(inputs, hidden)
        self.blocks = nn.Sequential(*(ATTENTIONS[attention](hidden) for _ in range(2)))
        self.leave = ConvNorm(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(self.blocks(self.enter(x)))
