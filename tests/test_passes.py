"""Graph passes against PyTorch and against the graph that they started from."""

import numpy as np
import onnx
import pytest
import torch
import torchvision
from networks import over_the_zoo, random_model
from onnx import TensorProto, helper, numpy_helper
from support import settings
from torch import nn

from edgedet import zoo
from edgedet.boxes import iou
from edgedet.export.calibration import calibrate
from edgedet.export.graph import GraphEditor
from edgedet.export.passes import channels_last
from edgedet.export.passes.deform import DEFORM_CONV, as_standard_ops, declare_shapes
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.pack_stem import pack_stem
from edgedet.export.passes.quantize import quantize, quantize_conv_inputs, round_kernel
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.export.tflite.ops import lower
from edgedet.export.tflite.plan import make_plan
from edgedet.models.layers.conv import ConvNorm
from edgedet.models.network import DetectionNetwork
from edgedet.models.tracing import trace
from edgedet.models.weights import Model
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.backends.tflite.interpreter import Interpreter
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.selftest import output_error

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)


def session(graph):
    onnx.checker.check_model(graph, full_check=True)
    return OnnxRuntime(graph.SerializeToString())


def float_graph(model):
    return specialise(fold_norms(trace(model)), model.settings)


@pytest.fixture(scope="module", params=over_the_zoo())
def exported(request):
    model = random_model(request.param)
    return model, as_standard_ops(float_graph(model))


def test_the_float_graph_equals_pytorch(exported):
    model, graph = exported
    assert output_error(model(PIXELS), session(graph)(PIXELS)) < 1e-3
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 17)]
    assert graph.graph.input[0].type.tensor_type.elem_type == TensorProto.UINT8
    assert graph.graph.node[0].op_type == "Cast"
    assert "BatchNormalization" not in {node.op_type for node in graph.graph.node}


@pytest.mark.parametrize(
    "rewrite",
    [
        channels_last.upsample_by_gather,
        channels_last.pool_by_conv,
        channels_last.outputs_by_matmul,
    ],
)
def test_rewrites_are_exact(exported, rewrite):
    _, graph = exported
    assert output_error(session(graph)(PIXELS), session(rewrite(graph))(PIXELS)) < 1e-3


def in_int8(model, graph, pixels=PIXELS):
    return quantize(graph, calibrate(graph, model.settings, [lambda: pixels[0]])[0])


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "packs"),
    [
        (3, 2, 1, True),
        (4, 4, 0, True),
        (6, 2, 2, True),
        (3, 1, 1, True),
        (7, 2, 3, True),
        (7, 4, 3, True),
        (11, 2, 5, True),
        (8, 8, 0, False),
        (5, 2, 0, False),
    ],
)
@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU])
def test_a_packed_stem_gives_the_same_bytes(kernel, stride, padding, packs, activation):
    torch.manual_seed(0)
    network = Transcriber()
    network.stem = ConvNorm(3, 14, activation=activation)
    network.stem.conv = nn.Conv2d(3, 14, kernel, stride, padding, bias=False)
    model = Model(network.eval(), {}, settings(class_names=tuple("abcdefghij"), size=(160, 96)))
    graph = in_int8(model, float_graph(model))
    packed = pack_stem(graph)
    assert (packed != graph) == packs
    for expected, actual in zip(session(graph)(PIXELS), session(packed)(PIXELS), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_int8_concats_only_copy(exported):
    editor = GraphEditor(in_int8(*exported))
    for node in editor.nodes:
        if node.op_type == "Concat" and node.output[0].endswith("/float"):
            roundings = [*map(editor.producer.get, node.input), *editor.consumers[node.output[0]]]
            assert len({tuple(float(editor.value(x)) for x in r.input[1:]) for r in roundings}) == 1


def test_openvinos_convs_read_one_rounding_through_a_concat():
    """With two, it runs the conv in float."""
    model = random_model("yolo11n")
    graph = float_graph(model)
    ranges, _ = calibrate(graph, model.settings, [lambda: PIXELS[0]])
    editor = GraphEditor(quantize_conv_inputs(graph, ranges))

    def scales(name):
        node = editor.producer[name]
        if node.op_type == "DequantizeLinear":
            return {float(editor.value(node.input[1]))}
        sources = node.input if node.op_type == "Concat" else node.input[:1]
        return set().union(*map(scales, sources))

    joined = [node.output[0] for node in editor.nodes if node.op_type == "Concat"]
    assert {len(scales(name)) for name in joined} == {1}


def test_int8_kernels_cannot_overflow_on_x86_without_vnni(exported):
    model, graph = exported
    ranges, _ = calibrate(graph, model.settings, [lambda: PIXELS[0]])
    quantized = load_profile("cpu").lower(graph, "int8", ranges)
    stored = map(numpy_helper.to_array, quantized.graph.initializer)
    kernels = [array for array in stored if array.dtype == np.int8 and array.ndim == 4]
    assert (
        sum(kernel.size for kernel in kernels)
        > 0.9 * zoo.description(model.settings.architecture)["parameters"]
    )
    assert 2 * 255 * max(np.abs(kernel.astype(int)).max() for kernel in kernels) <= 2**15 - 1
    assert all(np.isfinite(output).all() for output in session(quantized)(PIXELS))


@pytest.mark.parametrize(
    ("height", "width", "spread"),
    [(5, 7, 1), (1, 3, 2), (231, 250, 1), (231, 250, 300), (9, 9, 1e4)],
)
def test_the_lowered_deform_conv_equals_torchvision(height, width, spread):
    torch.manual_seed(0)
    conv = nn.Conv2d(8, 8, 3).requires_grad_(False)
    x, logits = torch.randn(1, 8, height, width), torch.randn(1, 9, height, width)
    offsets = spread * torch.randn(1, 18, height, width)
    mask, fields = logits.sigmoid(), torch.cat([offsets, logits], 1)
    constants = {"fields": fields, "kernel": conv.weight, "bias": conv.bias}
    input_, output = (helper.make_tensor_value_info(n, TensorProto.FLOAT, x.shape) for n in "xy")
    nodes = [
        helper.make_node("Sum", ["x"], ["features"]),
        helper.make_node(DEFORM_CONV, ["features", *constants], ["y"], domain="edgedet"),
    ]
    tensors = [numpy_helper.from_array(value.numpy(), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "deform", [input_], [output], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    expected = torchvision.ops.deform_conv2d(x, offsets, conv.weight, conv.bias, 1, 1, mask=mask)
    (actual,) = session(as_standard_ops(declare_shapes(model)))(x.numpy())
    np.testing.assert_allclose(actual, expected, atol=1e-4)


class Transcriber(DetectionNetwork):
    """Reads a cell's 10 logits and 4 distances from the first 14 red values of its pixels."""

    def __init__(self):
        super().__init__(10, strides=[8], class_width=14, box_width=14, box_bins=1)
        self.stem = ConvNorm(3, 14, 8, 8, activation=nn.ReLU)
        self.requires_grad_(False)
        self.stem.conv.weight.zero_()[:, 0] = 255 * torch.eye(14, 64).view(14, 8, 8)
        self.class_outputs[0].weight[..., 0, 0] = torch.eye(14)[:10] / 20
        self.class_outputs[0].bias.fill_(-8)
        self.box_outputs[0].weight[..., 0, 0] = torch.eye(14)[10:] * 0.15
        self.box_outputs[0].bias.zero_()

    def pyramid(self, images):
        return [self.stem(images)]


@pytest.mark.parametrize("target", ["cpu", "coral"])
def test_int8_keeps_scores_beside_large_boxes_and_small_objects(target):
    objects = [(0.1, 600, 39, 40), (0.5, 600, 40, 40), (0.9, 600, 41, 40)]
    objects += [(0.7, 12, 5 * index + 2, 3) for index in range(7)]
    frame, expected = np.zeros((640, 640, 3), np.uint8), []
    for class_id, (confidence, side, column, row) in enumerate(objects):
        values = np.zeros(64)
        values[class_id] = 20 * (np.log(confidence / (1 - confidence)) + 8)
        values[10:14] = side / 16 / 0.15
        frame[8 * row : 8 * row + 8, 8 * column : 8 * column + 8, 2] = values.round().reshape(8, 8)
        expected.append(8 * np.array([column, row] * 2) + 4 + side / 2 * np.array([-1, -1, 1, 1]))

    model = Model(Transcriber().eval(), {}, settings(class_names=tuple("abcdefghij")))
    graph = float_graph(model)
    ranges, _ = calibrate(graph, model.settings, [lambda: frame])
    lowered = load_profile(target).lower(graph, "int8", ranges)
    if target == "coral":
        network = Interpreter(lower(lowered, make_plan(lowered, ranges)), [8])
    else:
        assert "QuantizeLinear" in {node.op_type for node in lowered.graph.node}
        network = session(lowered)
    found = Pipeline(network, model.settings, confidence=0.05)(frame)
    found = found[np.argsort(found.class_id)]
    assert found.class_id.tolist() == list(range(10))
    assert found.confidence == pytest.approx([each[0] for each in objects], abs=0.02)
    assert iou(found.xyxy, np.array(expected)).min() >= 0.85


@pytest.mark.parametrize("shape", [(8, 3, 4, 4), (8, 48, 3, 3), (8, 1, 3, 3), (8, 96, 1, 1)])
def test_a_rounded_kernel_keeps_its_sums_and_its_limits(shape):
    kernel = np.random.default_rng(0).normal(0, 30, shape).clip(-64, 64)
    rounded = round_kernel(kernel)
    error = rounded - kernel
    assert (rounded % 1 == 0).all()
    assert abs(rounded).max() <= 64
    assert max(abs(error).max(), abs(error.sum((2, 3))).max()) < 1
    assert abs(error.sum((1, 2, 3))).max() <= 0.5
