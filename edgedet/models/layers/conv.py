"""Convolution with batch norm, the unit that folds into one layer at export."""

from __future__ import annotations

from torch import Tensor, nn


class ConvNorm(nn.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        activation: type[nn.Module] = nn.SiLU,
    ) -> None:
        super().__init__()
        # An even kernel tiles its input exactly, so it needs no padding.
        padding = kernel // 2 if kernel % 2 else 0
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        self.norm = batch_norm(outputs)
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


def depthwise(channels: int, kernel: int) -> ConvNorm:
    return ConvNorm(channels, channels, kernel, groups=channels, activation=nn.Identity)


def strided_conv(inputs: int, outputs: int) -> ConvNorm:
    return ConvNorm(inputs, outputs, 3, 2)


def batch_norm(channels: int) -> nn.BatchNorm2d:
    # Imported YOLO checkpoints were trained with this epsilon.
    return nn.BatchNorm2d(channels, eps=1e-3)
