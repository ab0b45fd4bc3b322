"""Each op's lowering, in the real interpreter, against ONNX Runtime; and the TPU's rewrites."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from edgedet import EdgedetError
from edgedet.export.graph import GraphEditor
from edgedet.export.passes.tpu import rewrite_for_tpu
from edgedet.export.tflite.check import check_statically
from edgedet.export.tflite.ops import OPS, lower
from edgedet.export.tflite.plan import make_plan
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.backends.tflite.interpreter import Interpreter
from edgedet.runtime.decode import as_floats
from edgedet.train import rounded_graph

sides, seeds = st.integers(1, 6).map(lambda half: 2 * half), st.integers(0, 999)


class Net(GraphEditor):
    """A graph under the contract, whose map `x` has 8 channels of about -2 to 2."""

    def __init__(self, height, width, seed):
        self.random = np.random.default_rng(seed)
        self.height, self.width = height, width
        self.pixels = self.random.integers(0, 256, (1, height, width, 8), np.uint8)
        given = helper.make_tensor_value_info("pixels", TensorProto.UINT8, self.pixels.shape)
        outputs = [onnx.ValueInfoProto(name=name) for name in ("logits_1", "boxes_1")]
        graph = helper.make_graph([], "test", [given], outputs)
        super().__init__(
            helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        )
        self._count = 0
        images = self("Transpose", self("Cast", "pixels", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
        self.x = self("Conv", images, np.eye(8)[..., None, None] / 64, np.full(8, -2.0))
        self.y = self("Conv", images, np.eye(8)[::-1, :, None, None] / -100, np.full(8, 1.5))

    def __call__(self, op, *inputs, **attributes):
        names = [each if isinstance(each, str) else self._keep(np.asarray(each)) for each in inputs]
        self._count += 1
        return self.emit(op, names, f"/layer{self._count}", **attributes)

    def _keep(self, value):
        self._count += 1
        return self.constant(
            f"c{self._count}", value, np.int64 if value.dtype.kind == "i" else np.float32
        )

    def conv(self, kernel, stride=1, groups=1, outputs=8):
        weights = self.random.normal(size=(outputs, 8 // groups, kernel, kernel)) / kernel
        options = {"strides": [stride] * 2, "pads": [(kernel - 1) // 2] * 4, "group": groups}
        return self("Conv", self.x, weights, self.random.normal(size=outputs), **options)

    def ending_in(self, result):
        """The model, and every tensor's exact range."""
        self.emit("Transpose", [result], "logits_1", perm=[0, 2, 3, 1])
        self.emit("Transpose", [self.y], "boxes_1", perm=[0, 2, 3, 1])
        model = onnx.shape_inference.infer_shapes(self.finish(), strict_mode=True)
        exposed = GraphEditor(model).model
        exposed.graph.output.extend(model.graph.value_info)
        values = OnnxRuntime(exposed.SerializeToString(), 1)(self.pixels)
        return model, {o.name: (x.min(), x.max()) for o, x in zip(exposed.graph.output, values)}


def split(net):
    parts = ["a", "b", "c"]
    net.keep(helper.make_node("Split", [net.x, net._keep(np.array([1, 4, 3]))], parts, axis=1))
    return net("Concat", *parts[::-1], axis=1)


def attention(net):
    query, key = (net("Reshape", each, [1, 2, 4, -1]) for each in (net.x, net.y))
    weights = net("Softmax", net("MatMul", key, net("Transpose", query, perm=[0, 1, 3, 2])), axis=3)
    attended = net("Reshape", net("MatMul", weights, query), [1, 8, net.height, net.width])
    return net("Add", attended, net.x)


def lae(net):
    logits = net("Conv", net("AveragePool", net.y, **HALVING), net.random.normal(size=(4, 8, 1, 1)))
    weights = net("Mul", net("Softmax", logits, axis=1), 4.0)
    shuffled = net("DepthToSpace", weights, blocksize=2, mode="CRD")
    return net("AveragePool", net("Mul", net.x, shuffled), **HALVING)


HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
NEAREST = {
    "mode": "nearest",
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}
LOWERED = {
    "conv 1x1": lambda net: net.conv(1, outputs=5),
    "conv 3x3": lambda net: net.conv(3),
    "conv stride 2": lambda net: net.conv(3, 2),
    "conv 2x2": lambda net: net.conv(2, 2),
    "depthwise": lambda net: net.conv(3, groups=8),
    "depthwise stride 2": lambda net: net.conv(3, 2, groups=8),
    "fused relu": lambda net: net("Concat", net("Relu", net.conv(3)), net.y, axis=1),
    "lone relu": lambda net: net("Add", net("Relu", net.x), net.x),
    "add": lambda net: net("Relu", net("Add", net.x, net.y)),
    "sub": lambda net: net("Sub", net.x, net.y),
    "silu": lambda net: net("Mul", net.x, net("Sigmoid", net.x)),
    "constants": lambda net: net("Add", net("Mul", net.x, net.random.normal(size=(8, 1, 1))), 1.0),
    "joined logistic": lambda net: net("Concat", net("Sigmoid", net.x), net.y, axis=2),
    "clip": lambda net: net("Concat", net("Clip", net.x, 0.0, 1.0), net.y, axis=1),
    "max": lambda net: net("Max", net("Mul", net.x, 3.0), net("Add", net.y, 0.5)),
    "gate": lambda net: net("Mul", net.x, net("GlobalAveragePool", net("Sigmoid", net.y))),
    "row gate": lambda net: net("Mul", net.x, net("ReduceMean", net("Sigmoid", net.y), axes=[3])),
    "column gate": lambda net: net("Mul", net.x, net("ReduceMean", net.y, axes=[-2])),
    "max pool": lambda net: net("MaxPool", net.x, kernel_shape=[5, 5], pads=[2] * 4),
    "average pool": lambda net: net("AveragePool", net.x, **HALVING),
    "resize": lambda net: net("Resize", net.x, "", [1.0, 1, 2, 2], **NEAREST),
    "slice": lambda net: net("Slice", net.x, [-5, 1], [99, 99], [1, 3], [1, 1]),
    "split": split,
    "channel softmax": lambda net: net("Softmax", net.x, axis=1),
    "attention": attention,
}
REWRITTEN = {
    "grouped": lambda net: net.conv(2, 2, groups=2, outputs=6),
    "channel mean": lambda net: net("ReduceMean", net.x, axes=[1]),
    "division": lambda net: net("Div", net.x, -4.0),
    "softmax of four": lambda net: net("Softmax", net.conv(1, outputs=4), axis=1),
    "lae": lae,
}


def run(model, pixels):
    return OnnxRuntime(model.SerializeToString(), 1)(pixels)[0]


def assert_lowers_faithfully(model, ranges, pixels, steps):
    expected = run(model, pixels)
    rewritten = rewrite_for_tpu(model, ranges)
    content = lower(rewritten, make_plan(rewritten, ranges))
    assert check_statically(content).faults == []
    outputs = Interpreter(content, [1])(pixels)
    actual, step = as_floats(outputs)[0], max(outputs[0].scale, 4 / 255)
    assert actual.shape == expected.shape
    assert np.sqrt(np.mean((actual - expected) ** 2)) <= steps * step


@pytest.mark.parametrize("case", [*LOWERED, *REWRITTEN])
@given(height=sides, width=sides, seed=seeds)
def test_the_tflite_op_equals_onnx_runtime(case, height, width, seed):
    net = Net(height, width, seed)
    model, ranges = net.ending_in({**LOWERED, **REWRITTEN}[case](net))
    assert_lowers_faithfully(model, ranges, net.pixels, 3 if case in ("attention", "lae") else 1.5)


def test_every_op_has_a_case_and_a_torch_form():
    net = Net(4, 4, 0)
    for build in LOWERED.values():
        build(net)
    assert {node.op_type for node in net._emitted} == set(OPS) == set(rounded_graph.OPS)


@pytest.mark.parametrize("case", LOWERED)
def test_the_graph_for_fine_tuning_equals_both_runtimes(case):
    net = Net(6, 8, 0)
    model, ranges = net.ending_in(LOWERED[case](net))
    plan, pixels = make_plan(model, ranges), torch.from_numpy(net.pixels)
    graph = rounded_graph.RoundedGraph(model, plan).requires_grad_(False)
    np.testing.assert_allclose(graph(pixels, rounding=False)[0], run(model, net.pixels), atol=1e-4)
    real = as_floats(Interpreter(lower(model, plan), [1])(net.pixels))[0]
    assert np.abs(graph(pixels)[0].numpy() - real).mean() < 0.5 * plan["logits_1"].scale


@pytest.mark.parametrize("case", REWRITTEN)
@given(height=sides, width=sides, seed=seeds)
def test_rewrites_keep_the_float_result(case, height, width, seed):
    net = Net(height, width, seed)
    model, ranges = net.ending_in(REWRITTEN[case](net))
    rewritten = rewrite_for_tpu(model, ranges)
    assert {node.op_type for node in rewritten.graph.node} <= set(OPS) - {"Softmax"}
    limit = {"softmax of four": 0.002, "lae": 0.008}.get(case, 1e-5)
    np.testing.assert_allclose(run(rewritten, net.pixels), run(model, net.pixels), atol=limit)


def test_a_large_mean_is_taken_in_stages():
    net = Net(256, 192, 0)
    model, ranges = net.ending_in(net("GlobalAveragePool", net("Relu", net.x)))
    unstaged = check_statically(lower(model, make_plan(model, ranges)))
    assert unstaged.faults == ["logits_1 (MEAN) averages too large a map"]
    staged = rewrite_for_tpu(model, ranges)
    np.testing.assert_allclose(run(staged, net.pixels), run(model, net.pixels), atol=1e-4)
    assert_lowers_faithfully(model, ranges, net.pixels, 1)


@pytest.mark.parametrize(
    "build",
    [
        lambda net: net("Exp", net.x),
        lambda net: net("Div", net.x, net.y),
        lambda net: net("Conv", net.x, np.ones((8, 8, 2, 2)), dilations=[2, 2]),
        lambda net: net("Slice", net.x, [0], [8], [1], [2]),
        lambda net: net("Resize", net.x, "", [1.0, 1, 2, 2], mode="linear"),
        lambda net: net("AveragePool", net.x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda net: net("Reshape", net.x, [2, 4, 4, 4]),
    ],
)
def test_a_layer_that_cannot_be_lowered_is_named(build):
    net = Net(4, 4, 0)
    layer = build(net)
    model, ranges = net.ending_in(layer)
    with pytest.raises(EdgedetError, match=f"cannot run the layer {layer[1:]} "):
        lower(model := rewrite_for_tpu(model, ranges), make_plan(model, ranges))
