"""Starting a model's Edge TPU variant from the model's own weights."""

from __future__ import annotations

from torch import Tensor, nn

from edgedet.models.layers.attention import SelfAttention
from edgedet.models.layers.deform import TAPS, DeformConvNorm


def tpu_weights(network: nn.Module) -> dict[str, Tensor]:
    """Its weights under the variant's names too. They need fine-tuning."""
    weights = network.state_dict()
    for name, layer in network.named_modules():
        if isinstance(layer, DeformConvNorm):
            resting_mask = weights[f"{name}.offsets_and_mask.bias"][2 * TAPS :].sigmoid()
            weights[f"{name}.conv.weight"] = layer.conv.weight.detach() * resting_mask.view(3, 3)
        elif isinstance(layer, SelfAttention):
            for key, tensor in layer.qkv.state_dict().items():
                if tensor.ndim:
                    by_head = tensor.unflatten(0, (layer.heads, -1))
                    tensor = by_head[:, 2 * layer.key_width :].flatten(0, 1)
                weights[f"{name}.value.{key}"] = tensor
    return weights
