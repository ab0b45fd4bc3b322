"""One optimisation step at a time, with a moving average of the weights and a saveable state."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from edgedet.errors import EdgedetError
from edgedet.models.layers.deform import DeformConvNorm
from edgedet.models.network import DetectionNetwork, network_input
from edgedet.train.batches import Batch
from edgedet.train.loss import detection_loss
from edgedet.train.optimizer import learning_rate_share, make_optimizers
from edgedet.train.recipe import Recipe

_LARGEST_GRADIENT = 10.0
_SETTLED_NORM_MOMENTUM = 0.03
# The average spans this share of the steps so far, so it suits short and long runs alike.
_AVERAGED_SHARE = 0.03


class Learner:
    def __init__(self, network: DetectionNetwork, recipe: Recipe, device: torch.device) -> None:
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average = copy.deepcopy(self.network).eval()
        self._recipe = recipe
        self._device = device
        self._bfloat16 = _has_fast_bfloat16(device)
        self._optimizers = make_optimizers(self.network, recipe)
        self._deformable = [m for m in self.network.modules() if isinstance(m, DeformConvNorm)]
        self._norms = [m for m in self.network.modules() if isinstance(m, nn.BatchNorm2d)]
        self._live, self._averaged = (
            [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
            for model in (self.network, self.average)
        )

    def learn(self, batch: Batch, step: int, progress: float) -> float:
        """Take step number `step`, `progress` of the way through the run. Returns the loss."""
        for layer in self._deformable:
            layer.on_grid = progress < self._recipe.on_grid_share and layer.is_untrained()
        for norm in self._norms:  # early statistics must keep up with fast-changing weights
            norm.momentum = max(_SETTLED_NORM_MOMENTUM, 1 / (1 + 0.1 * step))
        batch = Batch(*(tensor.to(self._device, non_blocking=True) for tensor in batch))
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            outputs = self.network(network_input(batch.pixels))
        loss = detection_loss(self.network, outputs, batch)
        self.network.zero_grad()
        loss.backward()
        gradient = torch.nn.utils.clip_grad_norm_(
            self.network.parameters(), _LARGEST_GRADIENT, foreach=True
        )
        if not gradient.isfinite():
            raise EdgedetError(
                f"Training diverged at step {step}; the run's saved weights are unharmed. "
                "Start a new run with another --seed."
            )
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = self._recipe.learning_rate * learning_rate_share(progress)
            optimizer.step()
        torch._foreach_lerp_(self._averaged, self._live, 1 / (1 + _AVERAGED_SHARE * step))
        return loss.item()

    def state(self) -> dict[str, Tensor]:
        tensors = {
            **self.network.state_dict(prefix="network/"),
            **self.average.state_dict(prefix="average/"),
        }
        for number, optimizer in enumerate(self._optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{number}/{index}/{key}": x for key, x in entries.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}

        self.network.load_state_dict(under("network/"))
        self.average.load_state_dict(under("average/"))
        for number, optimizer in enumerate(self._optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            for name, tensor in under(f"optimizer{number}/").items():
                index, key = name.split("/")
                state.setdefault(int(index), {})[key] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated BF16 is far slower than FP32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
