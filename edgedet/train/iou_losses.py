"""Losses on the overlap of predicted and true boxes, a value for each pair."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from edgedet.train.assign import area, overlap_and_union


class GeneralisedIou(nn.Module):
    """Rezatofighi et al. 2019."""

    def forward(self, predicted: Tensor, truth: Tensor) -> Tensor:
        overlap, union = overlap_and_union(predicted, truth)
        return 2 - overlap / union - union / area(*_hull(predicted, truth))


class CompleteIou(nn.Module):
    """Zheng et al. 2020."""

    def forward(self, predicted: Tensor, truth: Tensor) -> Tensor:
        miss = _iou_loss(predicted, truth)
        skew = (2 / math.pi * (_slant(predicted) - _slant(truth))).square()
        trade_off = (skew / (miss + skew + 1e-7)).detach()
        distance = _squared_distance(predicted, truth) / _squared_diagonal(predicted, truth)
        return miss + distance + trade_off * skew


class WiseIou(nn.Module):
    """Version 3 of Tong et al. 2023, which is LCW-YOLO's equations 11 to 15.

    As in the original, the distance is measured against the box that encloses both.
    """

    ALPHA, DELTA, MOMENTUM = 1.9, 3.0, 0.01
    mean_miss: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean_miss", torch.ones(()))

    def forward(self, predicted: Tensor, truth: Tensor) -> Tensor:
        miss = _iou_loss(predicted, truth)
        if self.training and len(miss):
            self.mean_miss.lerp_(miss.detach().mean(), self.MOMENTUM)
        outlier = miss.detach() / self.mean_miss
        focus = outlier / (self.DELTA * self.ALPHA ** (outlier - self.DELTA))
        diagonal = _squared_diagonal(predicted, truth).detach()
        return focus * (_squared_distance(predicted, truth) / diagonal).exp() * miss


IOU_LOSSES = {"giou": GeneralisedIou, "ciou": CompleteIou, "wise": WiseIou}


def _iou_loss(predicted: Tensor, truth: Tensor) -> Tensor:
    overlap, union = overlap_and_union(predicted, truth)
    return 1 - overlap / union


def _hull(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    return torch.minimum(first[:, :2], second[:, :2]), torch.maximum(first[:, 2:], second[:, 2:])


def _squared_diagonal(first: Tensor, second: Tensor) -> Tensor:
    low, high = _hull(first, second)
    return (high - low).square().sum(1) + 1e-7


def _squared_distance(first: Tensor, second: Tensor) -> Tensor:
    gap = first - second
    return ((gap[:, :2] + gap[:, 2:]) / 2).square().sum(1)


def _slant(xyxy: Tensor) -> Tensor:
    sides = (xyxy[:, 2:] - xyxy[:, :2]).clamp(min=1e-3)
    return torch.atan(sides[:, 0] / sides[:, 1])
