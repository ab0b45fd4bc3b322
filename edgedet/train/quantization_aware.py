"""Fine-tuning a rounded graph to give its float self's outputs. It needs no labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

from edgedet.export.tflite.plan import Plan
from edgedet.export.tflite.tuning import Tuning
from edgedet.progress import progress
from edgedet.train.allocator import keep_freed_memory
from edgedet.train.rounded_graph import RoundedGraph

STEPS = 400
# In INT8 steps. Ten times this makes weights flip back and forth, and does more harm than good.
_WEIGHT_RATE = 0.002
_ZOOM_RATE = 0.004


def fine_tune(
    model: onnx.ModelProto, plan: Plan, start: Tuning, inputs: Sequence[np.ndarray]
) -> Tuning:
    keep_freed_memory()
    teacher, student = RoundedGraph(model, plan), RoundedGraph(start.apply(model), plan)
    optimizer = torch.optim.Adam(
        [
            {"params": student.changes, "lr": _WEIGHT_RATE},
            {"params": student.log_zooms, "lr": _ZOOM_RATE},
        ]
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    random = np.random.default_rng(0)
    with progress("Fine-tuning for INT8") as report:
        for step in range(STEPS):
            pixels = torch.from_numpy(_varied(inputs[step % len(inputs)], random))
            with torch.no_grad():
                expected = teacher(pixels, rounding=False)
            optimizer.zero_grad()
            _distance(student(pixels), expected).backward()
            optimizer.step()
            schedule.step()
            report((step + 1) / STEPS, "")
    return student.tuning("quantisation-aware fine-tuning")


def _varied(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Shifted and mirrored, so that a few images do not get learnt by heart."""
    shifted = np.roll(pixels, random.integers(32, size=2), (1, 2))
    return np.flip(shifted, tuple(axis for axis in (1, 2) if random.random() < 0.5)).copy()


def _distance(actual: list[Tensor], expected: list[Tensor]) -> Tensor:
    total = objects = torch.zeros(())
    for level in range(0, len(actual), 2):
        scores = expected[level].sigmoid()
        weights = scores.amax(3, keepdim=True)
        sides, wanted = _sides(actual[level + 1]), _sides(expected[level + 1])
        error = (sides - wanted).abs() / (wanted.abs().mean(3, keepdim=True) + 0.1)
        total = total + (weights * error).sum()
        total = total + functional.binary_cross_entropy_with_logits(
            actual[level], scores, reduction="sum"
        )
        objects = objects + weights.sum()
    return total / (1 + objects)


def _sides(terms: Tensor) -> Tensor:
    bins = terms.shape[3] // 4
    if bins == 1:
        return terms
    return terms.unflatten(3, (4, bins)).softmax(4) @ torch.arange(bins, dtype=terms.dtype)
