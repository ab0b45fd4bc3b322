"""LSM-YOLO's Lightweight Adaptive Extraction (equations 1 to 11): halves a map, keeps its width."""

from __future__ import annotations

from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.conv import ConvNorm

_GROUP_WIDTH = 16
_REDUCTION = 16


class LAE(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        # Equations 1 to 3: a 2x2 rearrangement and a grouped 1x1 conv are one strided conv.
        self.extract = ConvNorm(channels, channels, 2, 2, groups=channels // _GROUP_WIDTH)
        self.pixel_logits = nn.Conv2d(channels, 4, 1)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // _REDUCTION, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(channels // _REDUCTION, channels, 1, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        light = self.extract(x)
        # Equations 5 to 8, with each weight laid over its own pixel so that `x` need not move.
        weights = self.pixel_logits(functional.avg_pool2d(x, 2)).softmax(1)
        adaptive = functional.avg_pool2d(x * functional.pixel_shuffle(4 * weights, 2), 2)
        return adaptive + self.gate(light) * (light - adaptive)
