"""Heat maps, and the places that deformable convs sample."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgedet.models.layers.deform import TAPS, DeformConvNorm
from edgedet.models.network import network_input
from edgedet.models.weights import Model
from edgedet.runtime.letterbox import FILL, fitting_scale
from edgedet.runtime.tiling import needs_tiles

_MOST_SAMPLED_CELLS = 300


@dataclass(frozen=True)
class Explanation:
    heat: np.ndarray
    """From 0 to 1, in the photo's shape at the scale that the network saw it."""
    points: np.ndarray
    """For each object's best cell, its nine samples: x and y in photo pixels, and the mask."""
    centres: np.ndarray
    """Those cells' centres."""


def explain(model: Model, image: np.ndarray) -> Explanation:
    """A photo that prediction would tile is explained tile by tile, at the trained scale."""
    settings, photo_size = model.settings, (image.shape[1], image.shape[0])
    tiled = needs_tiles(photo_size, settings.size, settings.scale)
    scale = settings.scale if settings.scale and tiled else fitting_scale(photo_size, settings.size)
    seen = cv2.resize(image, [max(1, round(side * scale)) for side in photo_size])
    (width, height), heat, points, centres = (
        settings.size,
        np.zeros(seen.shape[:2], np.float32),
        [],
        [],
    )
    for top, left in itertools.product(range(0, len(seen), height), range(0, seen.shape[1], width)):
        tile = seen[top : top + height, left : left + width]
        padded = np.full((1, height, width, 3), FILL, np.uint8)
        padded[0, : len(tile), : tile.shape[1]] = tile
        found = _explain_input(model, padded)
        heat[top : top + height, left : left + width] = found.heat[: len(tile), : tile.shape[1]]
        points.append((found.points + np.array([left, top, 0])) / [scale, scale, 1])
        centres.append((found.centres + np.array([left, top])) / scale)
    return Explanation(
        heat / max(heat.max(), 1e-12), np.concatenate(points), np.concatenate(centres)
    )


def _explain_input(model: Model, pixels: np.ndarray) -> Explanation:
    """LayerCAM (Jiang et al. 2021) on the neck: features times their positive gradients.

    The gradient is that of every cell's confidence, weighted by that confidence, so that it
    follows the detections without a threshold that a weak model would never reach.
    """
    network, fields = model.network, []
    hooks = [
        layer.offsets_and_mask.register_forward_hook(
            lambda _, __, out: fields.append(out[0].detach())
        )
        for layer in network.modules()
        if isinstance(layer, DeformConvNorm)
    ]
    try:
        with torch.no_grad():
            levels = network.pyramid(network_input(torch.from_numpy(pixels)))
        levels = [x.requires_grad_() for x in levels]
        confidences = [logits.amax(1)[0].sigmoid() for logits in network.outputs(levels)[::2]]
    finally:
        for hook in hooks:
            hook.remove()
    total = torch.stack([each.square().sum() for each in confidences]).sum()
    heat = torch.zeros(pixels.shape[1:3])
    for features, gradient in zip(levels, torch.autograd.grad(total, levels)):
        own = (features.detach() * gradient.relu()).sum(1, keepdim=True).relu()
        heat += functional.interpolate(own, heat.shape, mode="bilinear")[0, 0]

    sampled = [
        _samples(field, confidence.detach(), stride, model.settings.confidence)
        for field, confidence, stride in zip(fields, confidences, network.strides)
    ]
    points, centres = zip((np.empty((0, TAPS, 3)), np.empty((0, 2))), *sampled)
    return Explanation(heat.numpy(), np.concatenate(points), np.concatenate(centres))


def _samples(
    field: Tensor, confidence: Tensor, stride: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    peaks = functional.max_pool2d(confidence[None], 5, 1, 2)[0] == confidence
    cells = (peaks & (confidence >= threshold)).nonzero()[:_MOST_SAMPLED_CELLS]
    own = field[:, cells[:, 0], cells[:, 1]].T
    taps = torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)
    rows_and_columns = cells[:, None] + taps + own[:, : 2 * TAPS].reshape(-1, TAPS, 2)
    points = torch.cat(
        [(rows_and_columns.flip(2) + 0.5) * stride, own[:, 2 * TAPS :, None].sigmoid()], 2
    )
    return points.numpy(), ((cells.flip(1) + 0.5) * stride).numpy()
