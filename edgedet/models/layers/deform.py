"""Modulated deformable 3x3 convolution (Zhu et al. 2019), at stride 1."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.layers.conv import batch_norm

TAPS = 9


def deform_conv(x: Tensor, offsets: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """Takes torchvision's layout: a (y, x) offset for each tap, taps in reading order.

    Sampling with `grid_sample` trains about ten times faster on a CPU than torchvision's op.
    """
    batch, channels, height, width = x.shape
    tap = torch.arange(TAPS, device=x.device).view(TAPS, 1, 1)
    rows = torch.arange(height, device=x.device).view(height, 1) + tap // 3 - 1
    columns = torch.arange(width, device=x.device) + tap % 3 - 1
    # Coordinates stay in FP32: half precision steps by 1/8 px from 128 up.
    offsets = offsets.float()
    grid = torch.stack(
        [
            offsets[:, 1::2] * (2 / width) + ((2 * columns + 1 - width) / width),
            offsets[:, 0::2] * (2 / height) + ((2 * rows + 1 - height) / height),
        ],
        -1,
    )
    samples = functional.grid_sample(
        x.float().contiguous(), grid.reshape(batch, TAPS * height, width, 2), align_corners=False
    )
    samples = samples.to(x.dtype).view(batch, channels, TAPS, height, width) * mask[:, None]
    return functional.conv2d(samples.flatten(1, 2), weight.reshape(len(weight), -1, 1, 1))


def _from_fields(x: Tensor, fields: Tensor, weight: Tensor) -> Tensor:
    offsets, mask_logits = fields.split([2 * TAPS, TAPS], 1)
    return deform_conv(x, offsets, mask_logits.sigmoid(), weight)


class _AsOneNode(torch.autograd.Function):
    """Traces to a single ONNX node, which each target then lowers in its own way."""

    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        return _from_fields(*inputs)

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("edgedet::ModulatedDeformConv", *inputs).setType(inputs[0].type())


class DeformConvNorm(nn.Module):
    """Predicts its own offsets and mask (LSM-YOLO's equations 16 and 17)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.offsets_and_mask = nn.Conv2d(channels, 3 * TAPS, 3, padding=1)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = batch_norm(channels)
        for parameter in self.offsets_and_mask.parameters():
            nn.init.zeros_(parameter)
        self.on_grid = False
        """Skips the sampling, which is exact while the offsets and mask are untrained."""

    def is_untrained(self) -> bool:
        return not any(parameter.any() for parameter in self.offsets_and_mask.parameters())

    def forward(self, x: Tensor) -> Tensor:
        if self.on_grid:
            return self.norm(functional.conv2d(x, self.conv.weight / 2, padding=1))
        inputs = x, self.offsets_and_mask(x), self.conv.weight
        if torch.onnx.is_in_onnx_export():
            return self.norm(_AsOneNode.apply(*inputs))
        output = _from_fields(*inputs)
        return self.norm(output.contiguous(memory_format=torch.channels_last))
