"""Our own family, shaped for latency: plain convs and ReLU, which every target fuses."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm
from edgedet.models.layers.top_down import top_down
from edgedet.models.network import DetectionNetwork

_STAGE_STRIDES = (8, 16, 32)
# A new network that mostly passes its input on learns sooner.
_PASSED_ON, _BRANCH_GAIN = 0.5, 0.3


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
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3):
                layer.weight.data[..., 1, 1].diagonal().add_(_PASSED_ON)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        laterals = []
        for stage, lateral in zip(self.stages, self.laterals):
            x = stage(x)
            laterals.append(lateral(x))
        return top_down(laterals, self.blends)[: len(self.strides)]
