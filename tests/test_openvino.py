"""OpenVINO as the CPU's second back end."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from networks import random_model

from edgedet import Detector
from edgedet.bundle import OPENVINO_GRAPH, read_bundle, write_bundle
from edgedet.export import cpu, exporter
from edgedet.export.passes.deform import as_onnx_op
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.specialise import specialise
from edgedet.locate import locate
from edgedet.metrics.matching import match
from edgedet.models.tracing import trace
from edgedet.runtime.backends.open_vino import OpenVino
from edgedet.runtime.selftest import output_error

SHIPPED = "lsm-yolo.wheat"


def test_onnxs_deformable_conv_equals_pytorch():
    model = random_model("lsm-yolo")
    graph = as_onnx_op(specialise(fold_norms(trace(model)), model.settings))
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
    assert output_error(model(pixels), OpenVino(graph.SerializeToString())(pixels)) < 1e-3


def test_a_bundle_finds_the_same_with_and_without_it(monkeypatch, field):
    found = Detector(SHIPPED)(field[0])
    monkeypatch.setattr("edgedet.runtime.backends.is_installed", lambda name: False)
    plain = Detector(SHIPPED)(field[0])
    assert (found.backend, plain.backend) == ("openvino", "onnxruntime")
    assert len(found) == pytest.approx(len(plain), abs=2)
    assert match(found, plain.xyxy, plain.class_id)[:, 0].mean() > 0.93


def test_a_graph_that_fails_there_is_never_served(tmp_path, caplog):
    bundle = read_bundle(locate(SHIPPED))
    other = read_bundle(locate("edgedet-n.wheat")).members["model.onnx"]
    for graph in (b"damaged", other):
        members = {**bundle.members, OPENVINO_GRAPH: graph}
        write_bundle(tmp_path / "a.edgedet", replace(bundle, members=members))
        assert Detector(tmp_path / "a.edgedet").backend == "onnxruntime"
    assert caplog.text.count("OpenVINO fails here") == 2


@pytest.mark.parametrize(
    ("milliseconds", "skew", "carried"), [(5, 0, True), (9.5, 0, False), (5, 3, False)]
)
@pytest.mark.slow
def test_export_keeps_its_graph_only_if_faster_and_right(monkeypatch, milliseconds, skew, carried):
    faithful = OpenVino.__call__
    monkeypatch.setattr(OpenVino, "__call__", lambda *given: [x + skew for x in faithful(*given)])
    times = {("int8", False): 10, ("int8", True): milliseconds}
    monkeypatch.setattr(cpu, "_milliseconds", lambda *given: times)
    bundle = exporter.export(locate("edgedet-n.wheat"), precision="int8")
    assert (OPENVINO_GRAPH in bundle.members) == carried


def test_a_graph_that_serves_both_is_stored_once(monkeypatch, tmp_path):
    times = {("fp32", False): 10, ("fp32", True): 5}
    monkeypatch.setattr(cpu, "_milliseconds", lambda *given: times)
    bundle = exporter.export(locate("edgedet-n.wheat"), size=(128, 128), precision="fp32")
    write_bundle(tmp_path / "a.edgedet", bundle)
    assert bundle.members[OPENVINO_GRAPH] == b""
    assert Detector(tmp_path / "a.edgedet").backend == "openvino"


def test_its_telemetry_is_never_loaded():
    program = (
        f"import sys, edgedet; assert edgedet.Detector('{SHIPPED}').backend == 'openvino'\n"
        "print([name for name in sys.modules if 'telemetry' in name or '.ovc' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
