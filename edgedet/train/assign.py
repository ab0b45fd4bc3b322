"""Task-aligned assignment (Feng et al. 2021): which cells learn which object.

Only a small window of cells around each object is considered, so the cost follows the number of
objects and not objects times cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from edgedet.models.network import DetectionNetwork
from edgedet.train.batches import Batch

_REACH = 2
_CELLS_PER_OBJECT = 7
_SCORE_POWER, _IOU_POWER = 0.5, 6.0


class Assignment(NamedTuple):
    """A row for each cell that has an object."""

    cell: Tensor
    """Index among all cells of all crops."""
    box: Tensor
    """Index of the object in the batch."""
    centre: Tensor
    stride: Tensor
    quality: Tensor
    """The confidence that the cell should give."""


def boxes_around(centre: Tensor, distances: Tensor) -> Tensor:
    return torch.cat([centre - distances[..., :2], centre + distances[..., 2:]], -1)


def overlap_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    low = torch.maximum(first[..., :2], second[..., :2])
    high = torch.minimum(first[..., 2:], second[..., 2:])
    overlap = area(low, high)
    total = area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:])
    return overlap, total - overlap + 1e-7


def area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


@torch.no_grad()
def assign(network: DetectionNetwork, logits: Tensor, terms: Tensor, batch: Batch) -> Assignment:
    """`logits` and `terms` have a row for each cell: by crop, then level, then reading order."""
    cell, centre, stride, allowed = _nearby_cells(batch, network.strides)
    predicted = boxes_around(centre, network.distances(terms[cell].float()) * stride[..., None])
    overlap, union = overlap_and_union(predicted, batch.xyxy[:, None])
    iou = (overlap / union).clamp(min=1e-3)
    confidence = logits[cell, batch.class_id[:, None]].float().sigmoid().clamp(min=1e-6)
    alignment = confidence**_SCORE_POWER * iou**_IOU_POWER * allowed

    best = alignment.topk(_CELLS_PER_OBJECT, 1).indices
    chosen = torch.zeros_like(allowed).scatter_(1, best, True) & allowed
    # A cell that two objects want goes to the one that it already fits better.
    best_iou = iou.new_zeros(len(logits)).scatter_reduce_(0, cell[chosen], iou[chosen], "amax")
    chosen &= iou >= best_iou[cell]

    alignment = alignment * chosen
    quality = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30)
    quality *= torch.minimum((iou * chosen).amax(1), batch.certainty)[:, None]
    box = chosen.nonzero()[:, 0]
    return Assignment(cell[chosen], box, centre[chosen], stride[chosen], quality[chosen])


def _nearby_cells(batch: Batch, strides: Sequence[int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each object (row), nearby cells: index, centre, stride, and whether it may be used."""
    side = batch.pixels.shape[1]
    reach = torch.arange(-_REACH, _REACH + 1, device=batch.xyxy.device)
    window = torch.cartesian_prod(reach, reach)
    low, high = batch.xyxy[:, None, :2], batch.xyxy[:, None, 2:]
    first_cell = batch.crop_index[:, None] * sum((side // stride) ** 2 for stride in strides)
    levels = []
    for stride in strides:
        across = side // stride
        position = ((low + high) / (2 * stride)).long() + window
        centre = (position + 0.5) * stride
        inside = ((centre > low) & (centre < high)).all(2)
        if stride == strides[0]:
            inside[:, len(window) // 2] = True  # an object smaller than a cell still gets one
        position = position.clamp(0, across - 1)
        cell = first_cell + position[..., 1] * across + position[..., 0]
        levels.append((cell, centre, torch.full_like(centre[..., 0], stride), inside))
        first_cell = first_cell + across**2
    cells, centres, cell_strides, allowed = (torch.cat(parts, 1) for parts in zip(*levels))
    return cells, centres, cell_strides, allowed
