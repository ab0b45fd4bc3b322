"""Muon (Jordan et al. 2024) for the hidden convs and AdamW for everything else."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm
from edgedet.train.recipe import Recipe

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_WARM_UP = 0.02
_HOLD_UNTIL = 0.3
_FINAL_SHARE = 0.01


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum. PyTorch's own takes no 4-D kernels."""

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                momentum = state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                update = _orthogonalised(kernel.grad.lerp(momentum, _MOMENTUM).flatten(1))
                # Scaled to the size of AdamW's steps, so that both share a learning rate.
                rate = group["lr"] * 0.2 * math.sqrt(max(update.shape))
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.reshape(kernel.shape), alpha=rate)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


def make_optimizers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    hidden = [
        layer.conv.weight
        for layer in network.modules()
        if isinstance(layer, ConvNorm) and layer.conv.groups == 1
    ]
    taken = set(map(id, hidden))
    others = [p for p in network.parameters() if p.requires_grad and id(p) not in taken]
    groups = [
        {"params": [p for p in others if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return [
        Muon(hidden, recipe.learning_rate, recipe.weight_decay),
        torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.99), foreach=True),
    ]


def learning_rate_share(progress: float) -> float:
    """Warm up, hold, then fall in a line to nearly nothing."""
    rising = 0.05 + progress / _WARM_UP
    falling = (1 - progress) / (1 - _HOLD_UNTIL)
    return max(_FINAL_SHARE, min(1, rising, falling))
