"""Our own family, shaped for latency: plain convs and ReLU, which every target fuses."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.top_down import top_down
from edgedet.models.network import DetectionNetwork

_STAGE_STRIDES = (8, 16, 32)
# A new network that mostly passes its input on learns sooner.
_PASSED_ON, _BRANCH_GAIN = 0.5, 0.3
# Batch norm undoes a kernel's scale, so a smaller one only turns faster at first.
_FIRST_SCALE = 0.4
_BRIGHTNESS_AND_HUES = ((1, 1, 1), (1, -1, 0), (1, 1, -2))
# As a squared frequency: photos hold less in colour than in coarse brightness.
_RANK_OF_HUE = 3.5


class Residual(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.enter = ConvNorm(channels, hidden, 3, activation=nn.ReLU)
        self.leave = ConvNorm(hidden, channels, 3, activation=nn.Identity)
        nn.init.constant_(self.leave.norm.weight, _BRANCH_GAIN)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.leave(self.enter(x))).relu()


class Network(DetectionNetwork):
    """Predicts at the finest `levels` of strides 8, 16 and 32."""

    def __init__(
        self,
        classes: int,
        *,
        stem_width: int,
        widths: Sequence[int],
        hidden_widths: Sequence[int],
        head_width: int,
        levels: int,
    ) -> None:
        super().__init__(
            classes,
            strides=_STAGE_STRIDES[:levels],
            class_width=head_width,
            box_width=head_width,
            box_bins=1,
        )
        self.stem = ConvNorm(3, stem_width, 4, 4, activation=nn.ReLU)
        self.stages = nn.ModuleList(
            nn.Sequential(
                ConvNorm(inputs, width, 3, 2, activation=nn.ReLU), Residual(width, hidden)
            )
            for inputs, width, hidden in zip([stem_width, *widths], widths, hidden_widths)
        )
        self.laterals = nn.ModuleList(
            ConvNorm(width, head_width, activation=nn.Identity) for width in widths
        )
        self.blends = nn.ModuleList(
            ConvNorm(head_width, head_width, 3, activation=nn.ReLU) for _ in widths
        )
        # Loading weights first asks for shapes alone, where arithmetic would import the compiler.
        if not self.stem.conv.weight.is_meta:
            self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        stem = self.stem.conv.weight
        patterns = _patch_patterns(stem.shape[-1])[: len(stem)]
        stem[: len(patterns)] = patterns
        for layer in self.modules():
            if isinstance(layer, ConvNorm):
                if layer.conv.kernel_size == (3, 3):
                    layer.conv.weight[..., 1, 1].diagonal().add_(_PASSED_ON)
                layer.conv.weight.mul_(_FIRST_SCALE)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        laterals = []
        for stage, lateral in zip(self.stages, self.laterals):
            x = stage(x)
            laterals.append(lateral(x))
        return top_down(laterals, self.blends)[: len(self.strides)]


def _patch_patterns(side: int) -> Tensor:
    """A patch's cosine basis, coarsest first, each with its negative so that ReLU loses nothing."""
    steps = torch.arange(side)
    waves = torch.cos(torch.pi * steps[:, None] * (steps + 0.5) / side)
    colours = torch.tensor(_BRIGHTNESS_AND_HUES)
    order = sorted(
        itertools.product(range(len(colours)), range(side), range(side)),
        key=lambda each: _RANK_OF_HUE * bool(each[0]) + each[1] ** 2 + each[2] ** 2,
    )
    basis = torch.stack([colours[c, :, None, None] * waves[y].outer(waves[x]) for c, y, x in order])
    basis /= torch.linalg.vector_norm(basis, dim=(1, 2, 3), keepdim=True)
    return torch.stack([basis, -basis], 1).flatten(0, 1)
