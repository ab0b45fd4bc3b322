"""One optimisation step at a time, with a moving average of the weights and a saveable state."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from edgedet.errors import EdgedetError
from edgedet.models.layers.deform import DeformConvNorm
from edgedet.models.network import DetectionNetwork
from edgedet.train.batches import Batch
from edgedet.train.objective import Objective
from edgedet.train.optimizer import learning_rate, make_optimizers
from edgedet.train.pair import Pair
from edgedet.train.recipe import Recipe
from edgedet.train.teacher import Teacher
from edgedet.train.team import ALONE, Team

_LARGEST_GRADIENT = 10.0
_SETTLED_NORM_MOMENTUM = 0.03
# On so few crops a network comes to rely on each one's own statistics, which detecting lacks.
_TOO_FEW_CROPS, _FREEZE_NORMS_AT = 2, 0.5
# The average spans this share of the steps so far, so it suits short and long runs alike.
_AVERAGED_SHARE = 0.03
_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Learner:
    def __init__(
        self,
        network: DetectionNetwork,
        recipe: Recipe,
        device: torch.device,
        *,
        teacher: Teacher | None = None,
        team: Team = ALONE,
        threads: Executor | None = None,
    ) -> None:
        self._recipe, self._device, self._teacher = recipe, device, teacher
        self._precision = _PRECISIONS.get(recipe.precision) or _fastest_precision(device)
        self._objective = Objective(network, recipe, self._precision)
        self._objective.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.network, self.average = network, copy.deepcopy(network).eval()
        self._optimizers = make_optimizers(self._objective, recipe)
        # FP16's small gradients would otherwise round to zero.
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._precision == torch.float16)
        self._scaler.scale(torch.ones((), device=device))  # or two threads would race to set it up
        self._pair = threads and Pair(self._objective, threads)
        layers = [*network.modules(), *(self._pair.twin.modules() if self._pair else ())]
        self._deformable = [m for m in layers if isinstance(m, DeformConvNorm)]
        self._norms = [m for m in network.modules() if isinstance(m, nn.BatchNorm2d)]
        self._shared = None
        if team.size > 1:
            self._shared = DistributedDataParallel(
                self._objective, find_unused_parameters=bool(self._deformable)
            )
        self._live, self._averaged = (
            [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
            for model in (network, self.average)
        )

    def learn(self, passes: Sequence[Batch], step: int, epochs: float, progress: float) -> Tensor:
        """Take step number `step`, `progress` of the way through. Returns the loss's parts."""
        for layer in self._deformable:
            layer.on_grid = progress < self._recipe.on_grid_share and layer.is_untrained()
        frozen = len(passes[0].pixels) <= _TOO_FEW_CROPS and progress >= _FREEZE_NORMS_AT
        for norm in self._norms:  # early statistics must keep up with fast-changing weights
            norm.momentum = max(_SETTLED_NORM_MOMENTUM, 1 / (1 + 0.1 * step))
            norm.train(not frozen)
        self._objective.zero_grad()
        parts = [self._pass(batch, len(passes), batch is passes[-1]) for batch in passes]

        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        gradient = torch.nn.utils.clip_grad_norm_(
            self._objective.parameters(), _LARGEST_GRADIENT, foreach=True
        )
        if gradient.isfinite():
            rate = learning_rate(self._recipe, step, epochs, progress)
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate * group.get("rate_share", 1)
                    group["maturity"] = self._recipe.maturity(step, epochs)
                optimizer.step()
        elif self._scaler.get_scale() <= 1:  # above that, FP16 is still finding its scale
            raise EdgedetError(
                f"Training diverged at step {step}; the run's saved weights are unharmed. "
                "Start a new run with another --seed."
            )
        self._scaler.update()
        torch._foreach_lerp_(self._averaged, self._live, 1 / (1 + _AVERAGED_SHARE * step))
        return torch.stack(parts).sum(0).cpu()

    def _pass(self, batch: Batch, passes: int, is_last: bool) -> Tensor:
        if self._pair:
            return self._pair.share(partial(self._backpropagate, parts_in_step=2 * passes), batch)
        with self._shared.no_sync() if self._shared and not is_last else nullcontext():
            return self._backpropagate(self._shared or self._objective, batch, passes)

    def _backpropagate(self, objective: nn.Module, batch: Batch, parts_in_step: int) -> Tensor:
        batch = batch.to(self._device)
        taught = self._teacher and self._teacher.lesson(
            batch, self.network.strides, self._precision
        )
        parts = objective(batch, taught) / parts_in_step
        self._scaler.scale(parts.sum()).backward()
        return parts.detach()

    def state(self) -> dict[str, Tensor]:
        tensors = {
            **self._objective.state_dict(prefix="live/"),
            **self.average.state_dict(prefix="average/"),
        }
        for number, optimizer in enumerate(self._optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}/{key}": x for key, x in entries.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}

        self._objective.load_state_dict(under("live/"))
        self.average.load_state_dict(under("average/"))
        for number, optimizer in enumerate(self._optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            for name, tensor in under(f"optimizer{number}/").items():
                index, key = name.split("/")
                state.setdefault(int(index), {})[key] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _fastest_precision(device: torch.device) -> torch.dtype:
    """Emulated BF16 is far slower than FP32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    capabilities = torch.cpu.get_capabilities()
    native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32
