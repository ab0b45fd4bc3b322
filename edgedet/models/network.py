"""What every detection network offers to training and export."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_PRIOR_CONFIDENCE = 0.004
_PRIOR_DISTANCE = 2.0


class DetectionNetwork(nn.Module):
    """From RGB images in 0..1 to each level's class logits and box terms, in turn, as NCHW.

    Box terms give the distances from a cell's centre to the left, top, right and bottom
    sides, in strides. A family implements `pyramid`; the last 1x1 convs live here.
    """

    def __init__(
        self,
        classes: int,
        *,
        strides: Sequence[int],
        class_width: int | Sequence[int],
        box_width: int | Sequence[int],
        box_bins: int,
    ) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.box_bins = box_bins

        def convs(width: int | Sequence[int], outputs: int) -> nn.ModuleList:
            by_level = [width] * len(strides) if isinstance(width, int) else width
            return nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for inputs in by_level)

        self.class_outputs = convs(class_width, classes)
        self.box_outputs = convs(box_width, 4 * box_bins)
        box_prior = [_PRIOR_DISTANCE]
        if box_bins > 1:
            distances = [float(distance) for distance in range(box_bins)]
            # A fixed parameter, not a buffer, because published model sizes count it.
            self.bin_distances = nn.Parameter(torch.tensor(distances), requires_grad=False)
            box_prior = [-distance / _PRIOR_DISTANCE for distance in distances]
        with torch.no_grad():
            for conv in self.class_outputs:
                conv.get_parameter("bias").fill_(math.log(_PRIOR_CONFIDENCE))
            for conv in self.box_outputs:
                conv.get_parameter("bias").copy_(torch.tensor(box_prior * 4))

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """Each level's features, before the head."""
        raise NotImplementedError

    def head_features(self, levels: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """For each level, the features for classes and those for boxes."""
        return [(x, x) for x in levels]

    def outputs(self, levels: list[Tensor]) -> list[Tensor]:
        outputs = []
        for level, (for_classes, for_boxes) in enumerate(self.head_features(levels)):
            outputs += [self.class_outputs[level](for_classes), self.box_outputs[level](for_boxes)]
        return outputs

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.outputs(self.pyramid(images))

    def distances(self, terms: Tensor) -> Tensor:
        """The four distances that box terms on the last axis stand for."""
        if self.box_bins == 1:
            return terms
        return terms.unflatten(-1, (4, self.box_bins)).softmax(-1) @ self.bin_distances


def network_input(pixels: Tensor) -> Tensor:
    """From BGR uint8 (batch, height, width, 3) to what a network takes."""
    return (pixels.flip(3) / 255).permute(0, 3, 1, 2)
