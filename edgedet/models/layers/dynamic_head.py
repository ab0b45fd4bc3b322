"""LSM-YOLO's Dynamic Head (equations 12 to 22): scale, spatial and task attention in turn."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.deform import DeformConvNorm

_REDUCTION = 16


def _hard_sigmoid(x: Tensor) -> Tensor:
    return ((x + 1) / 2).clamp(0, 1)


class ScaleAttention(nn.Module):
    """Equations 13 to 15: a gate for each level, from the mean of every level."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(levels, levels, 1)
        nn.init.zeros_(self.mix.weight)  # so that no level starts shut
        nn.init.zeros_(self.mix.get_parameter("bias"))

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        means = [functional.adaptive_avg_pool2d(x, 1).mean(1, keepdim=True) for x in levels]
        gates = _hard_sigmoid(self.mix(torch.cat(means, 1)))
        return [x * gates[:, index : index + 1] for index, x in enumerate(levels)]


class SpatialAttention(nn.Module):
    """Equations 16 to 18. As in Dai et al. 2021, a level is averaged with its neighbours only."""

    def __init__(self, levels: int, channels: int, *, fixed_grid: bool = False) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            ConvNorm(channels, channels, 3, activation=nn.Identity)
            if fixed_grid
            else DeformConvNorm(channels)
            for _ in range(levels)
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        sampled = [conv(x) for conv, x in zip(self.convs, levels)]
        mixed = []
        for index, own in enumerate(sampled):
            finer = [functional.avg_pool2d(x, 2) for x in sampled[:index][-1:]]
            coarser = [
                functional.interpolate(x, scale_factor=2.0) for x in sampled[index + 1 :][:1]
            ]
            neighbours = finer + coarser
            mixed.append(sum(neighbours, own) * (1 / (1 + len(neighbours))))
        return mixed


class TaskAttention(nn.Module):
    """Equations 19 to 22: a dynamic ReLU whose two lines come from the mean over all levels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.squeeze = nn.Conv2d(channels, channels // _REDUCTION, 1)
        self.lines = nn.Conv2d(channels // _REDUCTION, 4 * channels, 1)
        # Start as a plain ReLU, with the few hidden units alive.
        with torch.no_grad():
            self.squeeze.get_parameter("bias").fill_(0.5)
            self.lines.weight.zero_()
            self.lines.get_parameter("bias").zero_()[:channels] = 1

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        first, *others = (functional.adaptive_avg_pool2d(x, 1) for x in levels)
        lines = self.lines(self.squeeze(sum(others, first) / len(levels)).relu())
        slope_1, slope_2, intercept_1, intercept_2 = lines.split([self.channels] * 4, 1)
        return [torch.maximum(x * slope_1 + intercept_1, x * slope_2 + intercept_2) for x in levels]


class DynamicHead(nn.Module):
    def __init__(self, levels: int, channels: int, *, fixed_grid: bool = False) -> None:
        super().__init__()
        self.scale = ScaleAttention(levels)
        self.spatial = SpatialAttention(levels, channels, fixed_grid=fixed_grid)
        self.task = TaskAttention(channels)

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        return self.task(self.spatial(self.scale(levels)))
