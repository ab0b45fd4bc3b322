"""Optimisers and their rate. By default: Muon (Jordan et al. 2024) for hidden convs, else AdamW."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from edgedet.models.layers.conv import ConvNorm
from edgedet.models.pretrained import backbones
from edgedet.train.recipe import Recipe

# A new network's gradients go stale within a few steps.
_FIRST_MOMENTUM, _MOMENTUM = 0.75, 0.95
# It also gains from longer steps.
_FIRST_EAGERNESS = 2
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_WARM_UP = 0.02
_HOLD_UNTIL = 0.3
_FINAL_SHARE = 0.01
_LOWEST_IN_CYCLE = 0.005
_WARM_UP_STEPS = 1000


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum. PyTorch's own takes no 4-D kernels."""

    def __init__(self, kernels: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay, "maturity": 1})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            # Kernels of one shape go together: a GPU would spend its time on launches.
            by_shape = defaultdict(list)
            for kernel in group["params"]:
                if not self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
                by_shape[kernel.shape].append(kernel)
            torch._foreach_mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
            momentum = _MOMENTUM - (_MOMENTUM - _FIRST_MOMENTUM) * (1 - group["maturity"])
            for kernels in by_shape.values():
                self._move(kernels, group["lr"], momentum)

    def _move(self, kernels: list[Tensor], rate: float, momentum: float) -> None:
        gradients = [cast(Tensor, kernel.grad) for kernel in kernels]
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - momentum)
        ahead = torch.stack(gradients).lerp_(torch.stack(momenta), momentum)
        updates = _orthogonalised(ahead.flatten(2))
        # Scaled to the size of AdamW's steps, so that both share a learning rate.
        rate *= 0.2 * math.sqrt(max(updates.shape[1:]))
        torch._foreach_sub_(kernels, updates.reshape(ahead.shape).unbind(), alpha=rate)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps, taken on the Gram matrix: a 3x3 kernel's is a ninth of its size."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    gram = matrices @ matrices.mT
    product = factor = _newton_schulz_factor(gram)
    for _ in range(4):
        gram = factor @ gram @ factor
        factor = _newton_schulz_factor(gram)
        product = factor @ product
    return product @ matrices


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    linear, cubic, quintic = _NEWTON_SCHULZ
    factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
    factor.diagonal(dim1=1, dim2=2).add_(linear)
    return factor


def make_optimizers(network: nn.Module, recipe: Recipe) -> list[torch.optim.Optimizer]:
    hidden = [
        layer.conv.weight
        for layer in network.modules()
        if recipe.optimizer == "muon" and isinstance(layer, ConvNorm) and layer.conv.groups == 1
    ]
    pretrained = [p for backbone in backbones(network) for p in backbone.parameters()]
    taken = set(map(id, hidden + pretrained))
    others = [p for p in network.parameters() if p.requires_grad and id(p) not in taken]
    groups = [
        {"params": [p for p in others if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in others if p.ndim <= 1], "weight_decay": 0.0},
        {"params": pretrained, "weight_decay": 0.0, "rate_share": recipe.backbone_rate},
    ]
    if recipe.optimizer == "sgd":
        return [torch.optim.SGD(groups, recipe.learning_rate, momentum=0.9, foreach=True)]
    adamw = torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.99), foreach=True)
    return [Muon(hidden, recipe.learning_rate, recipe.weight_decay), adamw] if hidden else [adamw]


def learning_rate(recipe: Recipe, step: int, epochs: float, progress: float) -> float:
    """Warm up, hold, then fall in a line to nearly nothing; or the wheat paper's cosine cycles."""
    if recipe.restart_epochs:
        wave = (1 + math.cos(math.pi * (epochs / recipe.restart_epochs % 1))) / 2
        share = _LOWEST_IN_CYCLE + (1 - _LOWEST_IN_CYCLE) * wave
        return recipe.learning_rate * min(share, (step + 1) / _WARM_UP_STEPS)
    rising = 0.05 + progress / _WARM_UP
    falling = (1 - progress) / (1 - _HOLD_UNTIL)
    eagerness = _FIRST_EAGERNESS - (_FIRST_EAGERNESS - 1) * recipe.maturity(step, epochs)
    return eagerness * recipe.learning_rate * max(_FINAL_SHARE, min(1, rising, falling))
