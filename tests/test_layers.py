"""Each layer against a slow, literal form of its equations, and each network against its size."""

import itertools

import cv2
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from networks import enliven
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from edgedet import zoo
from edgedet.models.layers.deform import DeformConvNorm, deform_conv
from edgedet.models.layers.dynamic_head import DynamicHead
from edgedet.models.layers.lae import LAE
from edgedet.models.registry import build
from edgedet.train.request import Request


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def size_of(name, classes, options=None):
    """Parameters after folding batch norm, and GFLOPs at 640 px."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build(name, classes, options).eval()
        network(torch.zeros(1, 3, 640, 640))
    norms = sum(m.num_features for m in network.modules() if isinstance(m, nn.BatchNorm2d))
    folded = sum(parameter.numel() for parameter in network.parameters()) - norms
    return folded, round(counter.get_total_flops() / 1e9, 2)


@pytest.mark.parametrize("name", zoo.architectures())
def test_declared_sizes_are_true(name):
    declared = zoo.description(name)
    assert size_of(name, 1) == (declared["parameters"], declared["gflops"])


def test_sizes_match_the_paper():
    assert sum(parameter.numel() for parameter in build("yolo11n", 1).parameters()) == 2_590_035
    assert zoo.description("lsm-yolo")["parameters"] == pytest.approx(1.29e6, rel=0.005)
    assert zoo.description("lsm-yolo")["gflops"] == pytest.approx(3.4, rel=0.05)


def test_baselines_and_lcw_match_their_published_sizes():
    for name, parameters in (("yolo12n", 2_569_998), ("yolo12m", 20_145_198)):
        with torch.device("meta"):
            assert sum(each.numel() for each in build(name, 10).parameters()) == parameters
    (baseline, baseline_gflops), (lcw, gflops) = (size_of(n, 10) for n in ("yolo12m", "lcw-yolo"))
    assert 0.2e6 < baseline - lcw < 0.6e6
    assert gflops == pytest.approx(baseline_gflops - 1.7, rel=0.05)
    lae_only = Request("", variant="lae-only").resolve("lsm-yolo", {})[0]
    assert size_of("lsm-yolo", 1, lae_only) == pytest.approx((0.33e6, 1.5), rel=0.1)


def test_edgedet_can_predict_at_more_levels():
    outputs = build("edgedet-n", 2, {"levels": 3})(torch.rand(2, 3, 64, 96))
    assert [tuple(x.shape[1:]) for x in outputs[::2]] == [(2, 8, 12), (2, 4, 6), (2, 2, 3)]


def deform_inputs(height, width, spread):
    weight = nn.Conv2d(8, 6, 3).weight.detach()
    offsets = spread * torch.randn(2, 18, height, width)
    return torch.randn(2, 8, height, width), offsets, torch.rand(2, 9, height, width), weight


def reference_deform(x, offsets, mask, weight):
    return torchvision.ops.deform_conv2d(x, offsets, weight, padding=1, mask=mask)


@given(st.integers(1, 13), st.integers(1, 13), st.sampled_from([0, 0.7, 5, 1e4]))
def test_deform_conv_equals_torchvision(height, width, spread):
    inputs = deform_inputs(height, width, spread)
    torch.testing.assert_close(deform_conv(*inputs), reference_deform(*inputs), atol=1e-4, rtol=0)


@pytest.mark.parametrize("spread", [1, 300])
def test_deform_conv_at_coordinates_above_200(spread):
    inputs = deform_inputs(231, 250, spread)
    torch.testing.assert_close(deform_conv(*inputs), reference_deform(*inputs), atol=1e-4, rtol=0)


def test_deform_conv_gradients_equal_torchvision():
    inputs = [tensor.requires_grad_() for tensor in deform_inputs(7, 9, 2)]
    ours, theirs = (
        torch.autograd.grad(convolve(*inputs).square().sum(), inputs)
        for convolve in (deform_conv, reference_deform)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_skipping_the_sampling_is_exact_for_a_new_layer():
    layer, x = DeformConvNorm(8).eval(), torch.randn(1, 8, 9, 7)
    sampled = layer(x)
    layer.on_grid = layer.is_untrained()
    assert layer.on_grid
    torch.testing.assert_close(layer(x), sampled)


def test_lae_follows_equations_1_to_11():
    x = torch.randn(2, 32, 6, 8)
    layer = enliven(LAE(32), x)
    rearranged = torch.empty(2, 128, 3, 4)
    for channel, q in itertools.product(range(32), range(4)):
        rearranged[:, 4 * channel + q] = x[:, channel, q // 2 :: 2, q % 2 :: 2]
    kernel = layer.extract.conv.weight.reshape(32, 64, 1, 1)
    light = functional.silu(layer.extract.norm(functional.conv2d(rearranged, kernel, groups=2)))
    pixels = rearranged.view(2, 32, 4, 3, 4)
    weights = layer.pixel_logits(pixels.mean(2)).softmax(1)
    adaptive = (weights[:, None] * pixels).sum(2)
    first, second = (layer.gate[index].weight.flatten(1) for index in (1, 3))
    gate = ((light.mean((2, 3)) @ first.T).relu() @ second.T).sigmoid()[..., None, None]
    torch.testing.assert_close(layer(x), gate * light + (1 - gate) * adaptive)


def test_dynamic_head_follows_equations_12_to_22():
    levels = [torch.randn(1, 32, side, side) + 0.5 for side in (16, 8, 4)]
    head = enliven(DynamicHead(3, 32), levels)

    def linear(conv, vector):
        return conv.weight.flatten(1) @ vector + conv.bias

    gates = ((linear(head.scale.mix, torch.stack([x.mean() for x in levels])) + 1) / 2).clamp(0, 1)
    sampled = []
    for x, gate, layer in zip(levels, gates, head.spatial.convs):
        fields = layer.offsets_and_mask(gate * x)
        offsets, mask = fields[:, :18], fields[:, 18:].sigmoid()
        sampled.append(layer.norm(reference_deform(gate * x, offsets, mask, layer.conv.weight)))
    mixed = []
    for index, own in enumerate(sampled):
        near = sampled[max(index - 1, 0) : index + 2]
        mixed.append(
            sum(functional.interpolate(x, own.shape[2:], mode="area") for x in near) / len(near)
        )
    z = torch.stack([x.mean((0, 2, 3)) for x in mixed]).mean(0)
    a1, a2, b1, b2 = linear(head.task.lines, linear(head.task.squeeze, z).relu()).view(4, 32, 1, 1)
    torch.testing.assert_close(head(levels), [torch.max(a1 * x + b1, a2 * x + b2) for x in mixed])


@pytest.mark.parametrize("width", [16, 96, 128])
def test_a_new_stem_holds_a_patchs_cosine_transform(width):
    options = {**zoo.description("edgedet-n")["options"], "stem_width": width}
    kernels = build("edgedet-n", 1, options).stem.conv.weight.detach()[:96]
    assert kernels[::2].equal(-kernels[1::2])
    basis = functional.normalize(kernels[::2].flatten(1))
    torch.testing.assert_close(basis @ basis.T, torch.eye(len(basis)))
    grey = torch.rand(4, 4)
    coarsest = basis[:4] @ grey.repeat(3, 1).flatten() / 3**0.5
    torch.testing.assert_close(coarsest, torch.from_numpy(cv2.dct(grey.numpy()))[:2, :2].flatten())
