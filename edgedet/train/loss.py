"""The training loss, in three parts: classes, box overlap and box sides."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgedet.models.network import DetectionNetwork
from edgedet.train.assign import assign, boxes_around
from edgedet.train.batches import Batch
from edgedet.train.iou_losses import IOU_LOSSES
from edgedet.train.recipe import Recipe

PARTS = ("class_loss", "iou_loss", "side_loss")
_FOCAL_ALPHA, _FOCAL_GAMMA = 0.25, 2
# Under this confidence, a teacher's box is noise.
_LEAST_TAUGHT = 0.03


class Cells(NamedTuple):
    """What a teacher predicts, with a row for each cell of each crop."""

    confidence: Tensor
    distances: Tensor


class DetectionLoss(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe
        self.iou = IOU_LOSSES[recipe.iou_loss]()

    def forward(
        self, network: DetectionNetwork, outputs: list[Tensor], lesson: Batch | Cells
    ) -> Tensor:
        recipe = self._recipe
        logits, terms = by_cell(outputs[::2]).float(), by_cell(outputs[1::2])
        if isinstance(lesson, Cells):
            focal, wanted = False, lesson.confidence
            cell = (wanted.amax(1) >= _LEAST_TAUGHT).nonzero()[:, 0]
            weight, distances = wanted[cell].amax(1), lesson.distances[cell]
        else:
            cell, box, centre, stride, quality = assign(network, logits, terms, lesson)
            focal = recipe.class_loss == "focal"
            weight = lesson.certainty[box] if focal else quality
            wanted = torch.zeros_like(logits)
            wanted[cell, lesson.class_id[box]] = weight
            truth = lesson.xyxy[box]
            distances = torch.cat([centre - truth[:, :2], truth[:, 2:] - centre], 1)
            distances = distances / stride[:, None]

        if focal:
            class_loss = focal_loss(logits, wanted).sum()
        else:
            class_loss = functional.binary_cross_entropy_with_logits(
                logits, wanted, reduction="sum"
            )

        terms, origin = terms.index_select(0, cell).float(), distances.new_zeros(2)
        predicted = network.distances(terms)
        iou_loss = self.iou(boxes_around(origin, predicted), boxes_around(origin, distances))
        if network.box_bins == 1:
            side_loss = recipe.side_weight * (terms - distances).abs().mean(1)
        else:
            side_loss = recipe.side_weight * distribution_focal_loss(terms, distances)
        if recipe.smooth_l1_weight:
            smooth = functional.smooth_l1_loss(predicted, distances, reduction="none").mean(1)
            side_loss = side_loss + recipe.smooth_l1_weight * smooth
        parts = [
            recipe.class_weight * class_loss,
            recipe.iou_weight * iou_loss @ weight,
            side_loss @ weight,
        ]
        return torch.stack(parts) / weight.sum().clamp(min=1)


def focal_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Lin et al. 2017."""
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    balance = _FOCAL_ALPHA * wanted + (1 - _FOCAL_ALPHA) * (1 - wanted)
    return balance * (wanted - logits.sigmoid()).abs() ** _FOCAL_GAMMA * entropy


def distribution_focal_loss(terms: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins either side of each distance (Li et al. 2020)."""
    bins = torch.arange(terms.shape[1] // 4, device=terms.device)
    wanted = (1 - (distances.clamp(0, len(bins) - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(wanted * terms.unflatten(1, (4, len(bins))).log_softmax(2)).sum(2).mean(1)


def by_cell(levels: list[Tensor]) -> Tensor:
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in levels], 1).flatten(0, 1)
