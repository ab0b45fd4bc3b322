"""Two threads that each take half of a pass, on half of a CPU's cores.

Small layers are shared badly among cores, and between layers only one core works.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import torch
from torch import Tensor, nn

from edgedet.train.batches import Batch
from edgedet.train.recipe import Recipe
from edgedet.train.team import Team

# Batch norm sees each half alone.
_FEWEST_IN_HALF = 8


@contextmanager
def paired_threads(recipe: Recipe, team: Team, device: torch.device) -> Iterator[Executor | None]:
    """None unless one process trains on a CPU, whose cores and passes can be halved."""
    cores = torch.get_num_threads()
    crops = min(map(len, team.own_passes(recipe.batch_size, recipe.crops_per_pass)))
    if device.type != "cpu" or team.size > 1 or cores % 2 or crops < 2 * _FEWEST_IN_HALF:
        yield None
        return
    opencv_threads = cv2.getNumThreads()
    torch.set_num_threads(cores // 2)
    cv2.setNumThreads(1)  # its idle threads spin
    try:
        with ThreadPoolExecutor(2) as threads:
            yield threads
    finally:
        torch.set_num_threads(cores)
        cv2.setNumThreads(opencv_threads)


class Pair:
    """A module and its twin, which has the same weights but gradients and statistics of its own."""

    def __init__(self, module: nn.Module, threads: Executor) -> None:
        self._module, self._threads = module, threads
        self.twin = copy.deepcopy(module)
        self._weights = list(zip(module.parameters(), self.twin.parameters()))
        for own, twins in self._weights:
            twins.data = own.data

    def share(self, learn: Callable[[nn.Module, Batch], Tensor], batch: Batch) -> Tensor:
        """The sum of what `learn` gives for each half. The module gets both halves' gradients."""
        for twins, own in zip(self.twin.buffers(), self._module.buffers()):
            twins.copy_(own)
        first, second = self._threads.map(learn, (self._module, self.twin), batch.halves())
        for own, twins in self._weights:
            if twins.grad is not None:
                own.grad = twins.grad if own.grad is None else own.grad.add_(twins.grad)
                twins.grad = None
        return first + second
