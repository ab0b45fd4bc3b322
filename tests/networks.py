"""Untrained networks to test on."""

import pytest
import torch
from support import settings

from edgedet import zoo
from edgedet.models.registry import build
from edgedet.models.weights import Model


def over_the_zoo(leaving_out=()):
    """Those that can fly. Larger sizes repeat the small ones' layers, so they are slow checks."""
    return [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
        for name in zoo.architectures()
        if name not in ("teacher", *leaving_out)
    ]


QUICK = ("edgedet-n", "lcw-yolo-n", "lsm-yolo", "lsm-yolo-tpu", "yolo11n")


def random_model(architecture, classes=3, options=None, **changes):
    """Untrained, but with lively weights and statistics in every layer, so that errors show."""
    torch.manual_seed(0)
    network = build(architecture, classes, options)
    enliven(network, torch.rand(4, 3, 128, 128))
    model_settings = settings(
        architecture=architecture,
        class_names=tuple("abcdefghij"[:classes]),
        strides=network.strides,
        box_bins=network.box_bins,
        **{"size": (160, 96), **changes},
    )
    return Model(
        network, {**zoo.description(architecture)["options"], **(options or {})}, model_settings
    )


@torch.no_grad()
def enliven(module, *inputs):
    for parameter in module.parameters():
        if parameter.requires_grad:
            parameter += 0.03 * torch.randn_like(parameter)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    module.train()(*inputs)
    return module.eval()
