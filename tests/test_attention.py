"""The attention modules against slow, literal forms of their equations, and the ablation rows."""

import itertools

import numpy as np
import pytest
import torch
from networks import enliven, random_model
from standins.onnx_rules import refusals
from torch.nn import functional

from edgedet import EdgedetError, zoo
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.models.layers.area_attention import POSITIONS, AreaBlock
from edgedet.models.layers.caim import CAIM, MCAM, RMCAM
from edgedet.models.layers.gates import CBAM, SqueezeExcite
from edgedet.models.registry import build
from edgedet.models.tracing import trace
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.selftest import output_error
from edgedet.train.request import Request

VARIANTS = [
    (name, variant)
    for name in zoo.architectures()
    for variant in zoo.description(name).get("variants", {})
]


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 64, 6, 4)


def linear(conv, vector):
    return conv.weight.flatten(1) @ vector + conv.bias


@pytest.mark.parametrize("areas", [1, 4])
def test_area_attention_cell_by_cell(x, areas):
    block = enliven(AreaBlock(64, areas, "7x7"), x)
    query, key, value = block.attention.qkv(x).reshape(2, 2, 3, 32, 24).unbind(2)
    attended, run = torch.empty_like(value), 24 // areas
    for image, head, cell in itertools.product(range(2), range(2), range(24)):
        area = [other for other in range(24) if other // run == cell // run]
        weights = (query[image, head, :, cell] @ key[image, head][:, area] / 32**0.5).softmax(0)
        attended[image, head, :, cell] = value[image, head][:, area] @ weights
    position = block.attention.position(value.reshape(x.shape))
    expected = x + block.attention.project(attended.reshape(x.shape) + position)
    torch.testing.assert_close(block(x), expected + block.feed_forward(expected), atol=1e-4, rtol=0)


def test_the_parallel_position_conv_follows_equations_4_and_5(x):
    layer = enliven(POSITIONS["parallel"](64), x)
    branches = layer.fine, layer.coarse
    joined = torch.cat(
        [functional.conv2d(x, b.conv.weight, padding="same", groups=64) for b in branches], 1
    )
    gains = [b.norm.weight / (b.norm.running_var + b.norm.eps).sqrt() for b in branches]
    bias = sum(b.norm.bias - gain * b.norm.running_mean for b, gain in zip(branches, gains))
    one_by_one = torch.cat([gain.diag() for gain in gains], 1)[..., None, None]
    assert [b.conv.kernel_size for b in branches] == [(3, 3), (5, 5)]
    torch.testing.assert_close(layer(x), functional.conv2d(joined, one_by_one, bias))


@pytest.mark.parametrize(
    ("position", "reaches"), [("7x7", (7, 7)), ("sequential", (7, 7)), ("spliced", (3, 5))]
)
def test_the_other_position_convs_reach_as_far_as_their_kernels(position, reaches):
    impulse = functional.pad(torch.ones(1, 4, 1, 1), [5] * 4)
    touched = POSITIONS[position](4).eval()(impulse)[0].ne(0).sum((1, 2))
    assert touched[[0, 3]].tolist() == [side**2 for side in reaches]


def literally_gated(layer, image):
    by_channel, by_row, by_column = (torch.empty_like(image) for _ in range(3))
    for channel, gate in enumerate(linear(layer.channel_gate, image.mean((1, 2))).sigmoid()):
        by_channel[channel] = gate * image[channel]
    for row in range(image.shape[1]):
        by_row[:, row] = linear(layer.row_gate, image[:, row].mean(1)).sigmoid() * image[:, row]
    for column in range(image.shape[2]):
        own = image[:, :, column]
        by_column[:, :, column] = linear(layer.column_gate, own.mean(1)).sigmoid() * own
    return [by_channel, by_row, by_column]


def test_caim_follows_equations_6_to_10(x):
    layer = enliven(CAIM(64, 48, 16, "rmcam"), x)
    features = layer.enter(x)
    assert [type(block) for block in layer.blocks] == [RMCAM, RMCAM]
    for block in layer.blocks:
        features = block.mix(
            torch.stack([torch.cat([f, *literally_gated(block, f)]) for f in features])
        )
    torch.testing.assert_close(layer(x), layer.leave(features))


def test_mcam_averages_its_three_branches(x):
    layer = MCAM(64)
    torch.testing.assert_close(layer(x)[1], sum(literally_gated(layer, x[1])) / 3)


def test_squeeze_excite_and_cbam(x):
    def excite(layer, vector):
        return linear(layer.excite[2], linear(layer.excite[0], vector).relu())[:, None, None]

    image, squeeze, cbam = x[1], SqueezeExcite(64), CBAM(64)
    mean, peak = image.mean((1, 2)), image.flatten(1).max(1).values
    torch.testing.assert_close(squeeze(x)[1], image * excite(squeeze, mean).sigmoid())
    gated = image * (excite(cbam, mean) + excite(cbam, peak)).sigmoid()
    spatial = cbam.spatial(torch.stack([gated.mean(0), gated.max(0).values])).sigmoid()
    torch.testing.assert_close(cbam(x)[1], gated * spatial)


@pytest.mark.parametrize("name", ["lsm-yolo", "lcw-yolo"])
def test_each_variant_is_another_network_or_loss(name):
    forms = set()
    for variant in (None, *zoo.description(name)["variants"]):
        options, recipe = Request(name, variant=variant).resolve(name, {})
        with torch.device("meta"):
            forms.add((str(build(name, 1, options)), recipe.iou_loss))
    assert len(forms) == 1 + len(zoo.description(name)["variants"])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_each_variant_exports(name, variant):
    options = Request(name, variant=variant).resolve(name, {})[0]
    model = random_model(name.replace("lcw-yolo", "lcw-yolo-n"), options=options)
    graph = load_profile("orin-nano").lower(
        specialise(fold_norms(trace(model)), model.settings), "fp32", {}
    )
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
    assert output_error(model(pixels), OnnxRuntime(graph.SerializeToString())(pixels)) < 1e-2
    assert refusals(graph) == []


def test_lae_p2_and_the_dynamic_head_are_separate_options():
    for lae, p2, head in itertools.product((True, False), (True, False), ("dynamic", "plain")):
        network = build("lsm-yolo", 1, {"lae": lae, "p2": p2, "head": head}).eval()
        kinds = {type(layer).__name__ for layer in network.modules()}
        assert ("LAE" in kinds, "DynamicHead" in kinds) == (lae, head == "dynamic")
        assert network(torch.zeros(1, 3, 64, 64))[0].shape[2] == (16 if p2 else 8)
    with pytest.raises(EdgedetError, match="Did you mean 'cbam'"):
        build("lsm-yolo", 1, {"head": "cbm"})
