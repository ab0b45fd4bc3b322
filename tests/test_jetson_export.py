"""Graphs for TensorRT, and their parity gate."""

import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from networks import over_the_zoo, random_model
from onnx import TensorProto, numpy_helper
from standins.onnx_rules import refusals, runner

from edgedet import Detector
from edgedet.bundle import read_bundle
from edgedet.export.calibration import calibrate
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.half import simulate_half
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.locate import locate
from edgedet.models.tracing import trace
from edgedet.models.weights import load_weights, save_weights
from edgedet.runtime.selftest import output_error

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
PROFILE = load_profile("orin-nano")
WEIGHTS = locate("edgedet-n.wheat", trainable=True)


def outputs(graph, pixels=PIXELS):
    return list(runner(graph)(pixels).values())


@pytest.fixture(scope="module", params=over_the_zoo())
def traced(request):
    model = random_model(request.param)
    return model, fold_norms(trace(model))


@pytest.mark.parametrize("onnxsim", [True, False], ids=["with-onnxsim", "without-onnxsim"])
def test_every_graph_is_valid_and_within_what_tensorrt_85_parses(traced, onnxsim, monkeypatch):
    if not onnxsim:
        monkeypatch.setitem(sys.modules, "onnxsim", None)
    model, source = traced
    graph = specialise(source, model.settings)
    ranges, _ = calibrate(graph, model.settings, [lambda: PIXELS[0]])
    for precision in PROFILE.precisions:
        for plugin in (False, True):
            lowered = PROFILE.lower(graph, precision, ranges, plugin=plugin)
            onnx.checker.check_model(lowered, full_check=True)
            assert refusals(lowered, with_plugin=plugin) == []
    assert output_error(model(PIXELS), outputs(PROFILE.lower(graph, "fp16", ranges))) < 0.2


def test_the_fp16_graph_is_typed_and_its_simulation_really_rounds(traced):
    model, source = traced
    graph = specialise(source, model.settings)
    half = PROFILE.lower(graph, "fp16", {})
    kernels = [
        tensor for tensor in half.graph.initializer if tensor.dims[3:] and tensor.dims[0] > 1
    ]
    assert {tensor.data_type for tensor in kernels} == {TensorProto.FLOAT16}
    simulated, exact = outputs(simulate_half(half)), outputs(PROFILE.lower(graph, "fp32", {}))
    assert all((output == output.astype(np.float16)).all() for output in simulated)
    assert 1e-4 < output_error(exact, simulated) < 0.2


def test_the_default_is_fp16_with_both_graphs_of_a_deformable_model(cli, tmp_path, field):
    run = cli("export", "--target", "xavier-nx", "--size", 256)
    assert "Simulated FP16 against the source, cited from its record" in run.out
    assert "unchecked until its self-test" in run.out
    bundle = read_bundle(tmp_path / "lsm-yolo.wheat-xavier-nx.edgedet")
    assert bundle.precision == "fp16"
    ops = {
        name: [node.op_type for node in onnx.load_from_string(content).graph.node]
        for name, content in bundle.members.items()
        if name.endswith(".onnx")
    }
    counts = {n: (o.count("GridSample"), o.count("EdgedetDeformConv")) for n, o in ops.items()}
    assert counts == {"model.onnx": (4, 0), "plugin.onnx": (0, 4)}
    at_a_desk = Detector(tmp_path / "lsm-yolo.wheat-xavier-nx.edgedet")
    assert len(at_a_desk(field[0][:512, :512])) > 3


def test_int8_is_explicit_and_shares_the_cpus_ranges(jetson_bundle):
    bundle = read_bundle(jetson_bundle(precision="int8"))
    assert (
        bundle.members["ranges.json"]
        == read_bundle(locate("edgedet-n.wheat")).members["ranges.json"]
    )
    assert "plugin.onnx" not in bundle.members
    graph = onnx.load_from_string(bundle.members["model.onnx"]).graph
    ops = {node.output[0]: node.op_type for node in graph.node}
    paired = [
        [ops.get(name) for name in node.input[:2]] == ["DequantizeLinear"] * 2
        for node in graph.node
        if node.op_type == "Conv"
    ]
    assert paired.count(False) == 3 + len(bundle.parity["spared_layers"])  # stem and outputs
    assert paired.count(True) > 8
    scales = [
        numpy_helper.to_array(t) for t in graph.initializer if t.name.endswith("weights/scale")
    ]
    assert all(scale.ndim == 1 for scale in scales)


def stretched(path, gain):
    """The shipped model, computing the same, but with one hidden channel `gain` times larger."""
    model = load_weights(WEIGHTS)
    block = model.network.requires_grad_(False).stages[0][1]
    channel = block.enter.norm.weight.argmax()
    block.enter.norm.weight[channel] *= gain
    block.enter.norm.bias[channel] *= gain
    block.leave.conv.weight[:, channel] /= gain
    save_weights(path, replace(model, settings=replace(model.settings, size=(256, 256))))
    return path


@pytest.mark.slow
def test_a_sensitive_layer_is_left_in_fp16(cli, fields, tmp_path):
    weights = stretched(tmp_path / "w.safetensors", 300)
    export = ("export", "--target", "orin-nano", "--precision", "int8", "--max-count-bias", 5)
    run = cli(*export, weights, "--data", fields, "--size", 512, "-o", "a.edgedet")
    assert "Left in FP16 to pass the gate: stages.0/stages.0.1/leave" in run.out
    assert "stages.0.1/leave" in cli(*export, "a.edgedet", "--size", 448, "-o", "b.edgedet").out


def test_overflow_in_fp16_fails_the_gate_and_names_the_layer(cli, tmp_path):
    weights = stretched(tmp_path / "w.safetensors", 5e4)
    run = cli("export", weights, "--target", "orin-nano")
    assert run.failed_with("In FP16", "stages.0.1/enter", "--precision fp32")
    assert "tolerance" not in run.err, "none would pass it"
    assert not list(tmp_path.glob("*.edgedet"))


def test_int8_needs_images_or_a_record_for_its_own_scheme(cli, fields):
    assert cli("export", WEIGHTS, "--data", fields, "-o", "cpu.edgedet").code == 0
    run = cli("export", "cpu.edgedet", "--target", "orin-nano", "--precision", "int8")
    assert run.failed_with("--data")


def test_new_ranges_drop_the_records_of_the_old(cli, fields, tmp_path):
    lenient = ("--precision", "int8", "--max-map-loss", 9, "--max-count-bias", 9)
    assert cli("export", "edgedet-n.wheat", "--data", fields, *lenient, "-o", "a.edgedet").code == 0
    records = read_bundle(tmp_path / "a.edgedet").parity["records"]
    assert "tensorrt/fp16" in records
    assert "tensorrt/int8" not in records
