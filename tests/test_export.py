"""`edgedet export` and its parity gate."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from networks import random_model
from support import assert_same, shipped_weights

from edgedet import Detector, EdgedetError, zoo
from edgedet.bundle import RANGES, read_bundle
from edgedet.data.rendered import render_field
from edgedet.export import exporter
from edgedet.export.logit_shift import measure_shift, without_shift
from edgedet.export.parity import Comparison, Tolerance
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import Profile
from edgedet.export.source import open_source
from edgedet.locate import locate
from edgedet.models.weights import Model, load_weights, save_weights
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.pipeline import Pipeline

SHIPPED = "edgedet-n.wheat"
WEIGHTS = locate(SHIPPED, trainable=True)


def folder_of(path, images):
    path.mkdir(parents=True)
    for number, image in enumerate(images):
        cv2.imwrite(str(path / f"{number}.jpg"), image)
    return path


@pytest.mark.parametrize("name", shipped_weights())
def test_the_shipped_graph_in_fp32_gives_pytorchs_boxes(name, cli):
    assert cli("export", name, "--precision", "fp32", "-o", "float.edgedet").code == 0
    model, image = load_weights(locate(name, trainable=True)), render_field(3, (810, 1080))[0]
    expected = Pipeline(model, model.settings, confidence=model.settings.confidence)(image)
    detector = Detector("float.edgedet")
    assert detector.settings == model.settings
    assert_same(detector(image), expected, pixels=0.1)


@pytest.mark.parametrize("name", zoo.shipped_weights())
@pytest.mark.parametrize("scheme", ["onnxruntime/int8", "tensorrt/int8", "tensorrt/fp16"])
def test_shipped_files_are_small_and_carry_a_record_from_real_photos(name, scheme):
    assert max(locate(name, trainable=flag).stat().st_size for flag in (True, False)) < 6e6
    bundle = read_bundle(locate(name))
    assert bundle.settings.size == (512, 512)
    assert RANGES in bundle.members
    record = Comparison(**bundle.parity["records"][scheme])
    assert not record.rendered
    assert record.images > 50
    assert record.scores
    assert record.faults(scheme.split("/")[1], Tolerance()) == []


def test_shipped_weights_export_in_int8_at_any_size_without_data_or_torch(tmp_path, field):
    program = "import sys; sys.modules['torch'] = None; from edgedet.cli import main; main()"
    command = [sys.executable, "-c", program, "export", SHIPPED, "--size", "640x384"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "INT8 against the source, cited from its record" in output
    detector = Detector(tmp_path / f"{SHIPPED}-cpu.edgedet")
    assert (detector.precision, detector.settings.size) == ("int8", (640, 384))
    assert len(detector(field[0])) == pytest.approx(len(field[1]), rel=0.2)


def test_a_labelled_export_records_its_measurements(cli, fields):
    assert "mAP50-95" in cli("export", WEIGHTS, "--data", fields, "-o", "a.edgedet").out
    bundle = read_bundle(locate("a.edgedet"))
    assert bundle.precision == "int8"
    assert bundle.parity["pytorch"]["box_f1"] == 1
    assert bundle.parity["own"]["images"] == 5
    assert 0 < bundle.parity["own"]["raw_error"] < 0.25
    assert str(fields).encode() not in b"".join(bundle.members.values())


@pytest.mark.slow
def test_int8_that_counts_high_is_corrected_and_stays_so(cli, shared, monkeypatch):
    lower = Profile.lower

    def counting_high(self, model, precision, *others, **named):
        raised = without_shift(model, -0.2 * (precision == "int8"))
        return lower(self, raised, precision, *others, **named)

    monkeypatch.setattr(Profile, "lower", counting_high)
    options = ["--data", shared / "data/wheat", "--precision", "int8", "-o", "a.edgedet"]
    assert "Logits moved" in cli("export", shared / "peers/yolo11n-wheat.pt", *options).out
    assert cli("export", "a.edgedet", "--precision", "int8", "--min-box-f1", 0.5).code == 0
    first, again = (read_bundle(locate(name)) for name in ("a.edgedet", "a-cpu.edgedet"))
    assert first.members["model.onnx"] == again.members["model.onnx"]


def test_a_shift_of_the_logits_is_measured():
    source = open_source(locate(SHIPPED))
    settings, images = source.settings, [lambda n=n: render_field(n)[0] for n in range(2)]
    graph = specialise(source.graph, replace(settings, size=(128, 128)))
    settings = replace(settings, size=(128, 128), scale=None, confidence=0.02)
    exact, raised = (OnnxRuntime(without_shift(graph, x).SerializeToString()) for x in (0, -0.3))
    assert measure_shift(exact, raised, settings, images) == pytest.approx(0.3, abs=0.05)


@pytest.mark.slow
def test_each_export_calibrates_afresh(cli, tmp_path, field):
    def ranges_from(image):
        shutil.rmtree(tmp_path / "photos", ignore_errors=True)
        folder_of(tmp_path / "photos", [image])
        assert cli("export", SHIPPED, "--data", "photos", "-o", "a.edgedet").code == 0
        return json.loads(read_bundle(tmp_path / "a.edgedet").members[RANGES])

    other = render_field(4)[0]
    alone = ranges_from(other)
    assert ranges_from(field[0]) != alone
    assert ranges_from(other) == alone


def test_a_video_serves_as_data(cli, tmp_path, field):
    video = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (900, 900))
    for step in range(12):
        video.write(field[0][10 * step :, 10 * step :][:900, :900])
    video.release()
    assert "on 5 images" in cli("export", SHIPPED, "--data", "v.avi", "--precision", "int8").out


@pytest.mark.parametrize("value", [0, 200], ids=["black", "unrelated"])
def test_int8_calibrated_on_the_wrong_images_fails(cli, tmp_path, fields, value):
    wrong = np.zeros((256, 256, 3), np.uint8)
    wrong[:128, :, 0] = value
    folder_of(tmp_path / "data/train", [wrong])
    (tmp_path / "data/train/0.txt").touch()
    shutil.copytree(fields, tmp_path / "data/val")
    (tmp_path / "kept.edgedet").write_text("an earlier export")

    run = cli("export", SHIPPED, "--data", "data", "--precision", "int8", "-o", "kept.edgedet")
    assert run.failed_with("parity gate", "calibration images", "harmed most")
    assert value or "mAP50-95 points" in run.err
    assert (tmp_path / "kept.edgedet").read_text() == "an earlier export"

    assert "Not INT8" in cli("export", SHIPPED, "--data", "data", "-o", "safe.edgedet").out
    safe = read_bundle(tmp_path / "safe.edgedet")
    assert safe.precision == "fp32"
    assert safe.members[RANGES] == read_bundle(locate(SHIPPED)).members[RANGES]


def test_int8_needs_images_in_which_objects_are_found(cli, tmp_path):
    black = folder_of(tmp_path / "black", [np.zeros((300, 300, 3), np.uint8)] * 2)
    run = cli("export", SHIPPED, "--data", black, "--precision", "int8")
    assert run.failed_with("finds 0 objects")
    assert "tolerance" not in run.err, "none would pass it"
    assert cli("export", WEIGHTS, "--precision", "int8").failed_with("--data")
    assert not list(tmp_path.glob("*.edgedet"))


def test_a_float_export_with_nothing_to_find_says_that_boxes_are_unchecked(cli, tmp_path):
    save_weights(tmp_path / "new.safetensors", random_model("edgedet-n", confidence=0.99))
    assert "box parity unchecked" in cli("export", "new.safetensors").out
    assert read_bundle(tmp_path / "new-cpu.edgedet").precision == "fp32"


def test_a_graph_that_differs_from_pytorch_is_refused(monkeypatch):
    faithful = Model.__call__
    monkeypatch.setattr(Model, "__call__", lambda *given: [x * 1.01 for x in faithful(*given)])
    with pytest.raises(EdgedetError, match="Against PyTorch, its raw outputs"):
        exporter.export(WEIGHTS)


@pytest.mark.slow
def test_the_user_sets_the_tolerance(cli, fields):
    export = ("export", SHIPPED, "--data", fields, "--precision", "int8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("edgedet.export.passes.quantize._LARGEST_WEIGHT", 2)
        assert cli(*export).failed_with("1 allowed", "wider tolerance")
        wide = ("--max-map-loss", 100, "--max-count-bias", 1000, "-o", "rough.edgedet")
        assert cli(*export, *wide).code == 0
    assert cli("export", "rough.edgedet", "--precision", "int8").failed_with("1 allowed")


@pytest.mark.parametrize(
    ("precision", "changes", "fault"),
    [
        ("int8", {"scores": {"map50_95": 0.491}}, None),
        ("int8", {"scores": {"map50_95": 0.489}}, "loses 1.10"),
        ("fp32", {"scores": {"map50_95": 0.498}}, "loses 0.20"),
        ("int8", {"count_bias": -0.021}, "count is off"),
        ("int8", {"scores": None, "box_f1": 0.951}, None),
        ("int8", {"scores": None, "box_f1": 0.949}, "F1"),
        ("fp32", {"raw_error": float("nan")}, "raw outputs"),
    ],
)
def test_the_gates_limits(precision, changes, fault):
    scores = {"map50_95": 0.5}
    perfect = Comparison((512, 512), 9, False, 99, 0.0, 1.0, 0.0, scores, scores)
    faults = replace(perfect, **changes).faults(precision, Tolerance())
    assert [fault in text for text in faults] == ([True] if fault else [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--size", "500"), "multiples of 32"),
        (("--size", "big"), "640x384"),
        (("--target", "gpu"), "Choose from"),
        (("--precision", "fp16"), "fp32, int8"),
        (("--data", "absent"), "absent does not exist"),
        (("--data", __file__), "cannot be opened as video"),
        (("-o", "weights.safetensors"), "ending in .edgedet"),
        (("-o", f"{__file__}/a.edgedet"), "not a writable folder"),
    ],
)
def test_bad_options_name_the_remedy(cli, options, words):
    assert cli("export", SHIPPED, *options).failed_with(words)
