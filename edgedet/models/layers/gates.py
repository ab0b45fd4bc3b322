"""The attention modules that LSM-YOLO's Table 3 sets against the Dynamic Head."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.attention import SelfAttention

_REDUCTION = 16


class SqueezeExcite(nn.Module):
    """Hu et al. 2018."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(4, channels // _REDUCTION)
        self.excite = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(functional.adaptive_avg_pool2d(x, 1)).sigmoid()


class CBAM(SqueezeExcite):
    """Woo et al. 2018."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, x: Tensor) -> Tensor:
        mean, peak = functional.adaptive_avg_pool2d(x, 1), x.amax((2, 3), keepdim=True)
        x = x * (self.excite(mean) + self.excite(peak)).sigmoid()
        summary = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        return x * self.spatial(summary).sigmoid()


class ResidualSelfAttention(SelfAttention):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class EachLevel(nn.ModuleList):
    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return [layer(x) for layer, x in zip(self, levels)]
