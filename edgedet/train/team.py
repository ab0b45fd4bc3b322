"""The processes that train one run together under torchrun, or the one that trains alone."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
from torch import distributed

from edgedet.errors import EdgedetError
from edgedet.parallel import usable_cores

Value = TypeVar("Value")

# The others wait while one process decodes every photo, or validates.
_PATIENCE = timedelta(hours=3)


@dataclass(frozen=True)
class Team:
    size: int = 1
    rank: int = 0
    machine: int = 0
    rank_on_machine: int = 0

    @property
    def leads(self) -> bool:
        """The leader keeps the clock, validates, and alone touches the run's files."""
        return self.rank == 0

    def leaders(self, value: Value) -> Value:
        """Every process calls this, and gets the value that the leader gave."""
        if self.size == 1:
            return value
        box = [value]
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    @contextmanager
    def once_a_machine(self) -> Iterator[bool]:
        """Says whether this process does the block's job. All wait until it is done."""
        yield self.rank_on_machine == 0
        if self.size > 1:
            distributed.all_reduce(torch.zeros(1))

    def loader_processes(self) -> int:
        """A GPU's share of this machine's cores, for making crops."""
        cores = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return max(1, min(cores - 1, 16))

    def own_passes(self, batch_size: int, crops_per_pass: int) -> list[list[int]]:
        """The places in a step that this process takes, pass by pass."""
        if batch_size < self.size:
            raise EdgedetError(
                f"{self.size} processes cannot share a batch of {batch_size}. "
                f"Give --set batch_size={crops_per_pass * self.size}."
            )
        passes_each = min(
            math.ceil(batch_size / crops_per_pass / self.size), batch_size // self.size
        )
        passes = np.array_split(np.arange(batch_size), passes_each * self.size)
        return [places.tolist() for places in passes[self.rank :: self.size]]


ALONE = Team()


@contextmanager
def joined(device_name: str | None) -> Iterator[tuple[Team, torch.device]]:
    device = _choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE, device
        return
    names = ("WORLD_SIZE", "RANK", "GROUP_RANK", "LOCAL_RANK")
    team = Team(*(int(os.environ.get(name, 0)) for name in names))
    if device.type == "cuda":
        device = _choose_device(f"cuda:{team.rank_on_machine}")
        torch.cuda.set_device(device)
    if not team.leads:
        logging.getLogger("edgedet").setLevel(logging.ERROR)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield team, device
    finally:
        distributed.destroy_process_group()


def _choose_device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if gpus else ["cpu"]
    if name is not None and name not in available:
        raise EdgedetError(f"PyTorch has no device '{name}' here. Use: {', '.join(available)}.")
    return torch.device(name or available[0])
