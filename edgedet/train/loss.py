"""The training loss: confidence against box quality, generalised IoU, and the box's sides."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from edgedet.models.network import DetectionNetwork
from edgedet.train.assign import area, assign, boxes_around, overlap_and_union
from edgedet.train.batches import Batch

_IOU_WEIGHT = 3.0
_L1_WEIGHT = 0.5
_DISTRIBUTION_WEIGHT = 0.5


def detection_loss(network: DetectionNetwork, outputs: list[Tensor], batch: Batch) -> Tensor:
    logits, terms = _by_cell(outputs[::2]).float(), _by_cell(outputs[1::2])
    cell, box, centre, stride, quality = assign(network, logits, terms, batch)

    wanted = torch.zeros_like(logits)
    wanted[cell, batch.class_id[box]] = quality
    class_loss = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")

    terms, truth, stride = terms.index_select(0, cell).float(), batch.xyxy[box], stride[:, None]
    predicted = boxes_around(centre, network.distances(terms) * stride)
    distances = torch.cat([centre - truth[:, :2], truth[:, 2:] - centre], 1) / stride
    if network.box_bins == 1:
        side_loss = _L1_WEIGHT * (terms - distances).abs().mean(1)
    else:
        side_loss = _DISTRIBUTION_WEIGHT * distribution_focal_loss(terms, distances)
    box_loss = _IOU_WEIGHT * generalised_iou_loss(predicted, truth) + side_loss
    return (class_loss + (box_loss * quality).sum()) / quality.sum().clamp(min=1)


def generalised_iou_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    overlap, union = overlap_and_union(predicted, truth)
    hull = area(
        torch.minimum(predicted[:, :2], truth[:, :2]), torch.maximum(predicted[:, 2:], truth[:, 2:])
    )
    return 2 - overlap / union - union / hull


def distribution_focal_loss(terms: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins either side of each distance (Li et al. 2020)."""
    bins = torch.arange(terms.shape[1] // 4, device=terms.device)
    wanted = (1 - (distances.clamp(0, len(bins) - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * terms.unflatten(1, (4, len(bins))).log_softmax(2)).sum(2).mean(1)


def _by_cell(levels: list[Tensor]) -> Tensor:
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in levels], 1).flatten(0, 1)
