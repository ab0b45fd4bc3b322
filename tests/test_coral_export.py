"""`edgedet export --target coral`: the gate, its remedies, the static check and the compiler."""

import json
import shlex
import shutil
import subprocess
import sys
import zipfile

import cv2
import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from networks import over_the_zoo, random_model

from edgedet import Detector
from edgedet.bundle import COMPILED, TFLITE, read_bundle
from edgedet.export import coral
from edgedet.export.calibration import calibrate
from edgedet.export.images import gather_images, network_inputs
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.specialise import specialise
from edgedet.export.passes.tpu import rewrite_for_tpu
from edgedet.export.source import open_source
from edgedet.export.tflite.bias_correction import correct_biases
from edgedet.export.tflite.check import StaticCheck, check_statically
from edgedet.export.tflite.compiler import parse_report
from edgedet.export.tflite.ops import lower
from edgedet.export.tflite.plan import make_plan
from edgedet.export.tflite.tuning import Tuning
from edgedet.locate import locate
from edgedet.models.tracing import trace
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.backends.tflite.interpreter import Interpreter
from edgedet.runtime.decode import as_floats
from edgedet.runtime.selftest import output_error
from edgedet.settings import ModelSettings
from edgedet.train import quantization_aware

TABLE = "Operator     Count      Status\n\nCONV_2D      12         Mapped to Edge TPU\n"
PARTIAL = (
    f"Number of operations that will run on CPU: 5\n{TABLE}"
    "ADD          4          More than one subgraph is not supported\n"
    "RESIZE_NEAREST_NEIGHBOR 1   Operation is otherwise supported, but not mapped\n"
    "Compilation succeeded!"
)


@pytest.fixture
def compiler(program):
    """One that takes only the real one's options, prints `report` and passes the model through."""

    def install(report, ending="cp model.tflite model_edgetpu.tflite"):
        check = '[ "$*" = "-s -t 600 -o . model.tflite" ] || exit 9'
        program("edgetpu_compiler", f"{check}\necho {shlex.quote(report)}\n{ending}")

    return install


@pytest.mark.parametrize("architecture", over_the_zoo(leaving_out=["lsm-yolo"]))
def test_every_model_but_the_deformable_one_lowers_whole(architecture):
    model = random_model(architecture)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
    graph = specialise(fold_norms(trace(model)), model.settings)
    ranges, _ = calibrate(graph, model.settings, [lambda: pixels[0]])
    graph = rewrite_for_tpu(graph, ranges)
    assert output_error(model(pixels), OnnxRuntime(graph.SerializeToString())(pixels)) < 0.05
    content = lower(graph, make_plan(graph, ranges))
    check = check_statically(content)
    assert check.faults == []
    doubtful = {"BATCH_MATMUL", "RESHAPE", "SOFTMAX", "TRANSPOSE"} & set(check.ops)
    assert bool(doubtful) == (architecture not in ("edgedet-n", "lsm-yolo-tpu"))
    outputs = Interpreter(content, model.settings.strides)(pixels)
    assert [x.integers.shape for x in outputs] == [x.shape for x in model(pixels)]


def test_the_default_export_needs_no_data_torch_or_tensorflow(tmp_path, field):
    hidden = "import sys; sys.modules['torch'] = sys.modules['tensorflow'] = None"
    program = f"{hidden}; from edgedet.cli import main; main()"
    command = [sys.executable, "-c", program, "export", "--target", "coral", "--size", "320"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    name = "lsm-yolo-tpu.wheat-coral.edgedet"
    assert all(words in output for words in ("cited from", "Static check", "UNCOMPILED"))
    assert f"edgedet export {name} -o {name}" in output
    assert json.loads(zipfile.ZipFile(tmp_path / name).read("manifest.json"))["compiled"] is False
    crop = field[0][:640, :640]
    wanted = Detector("lsm-yolo-tpu.wheat")(cv2.copyMakeBorder(crop, 0, 384, 0, 384, 0))
    assert len(Detector(tmp_path / name)(crop)) == pytest.approx(len(wanted), abs=2)


@pytest.mark.parametrize("name", ["edgedet-n.wheat", "lsm-yolo-tpu.wheat"])
def test_shipped_weights_lose_at_most_half_a_point(name):
    record = read_bundle(locate(name)).parity["records"]["tflite/int8"]
    assert record["images"] > 50
    assert record["reference_scores"]["map50_95"] - record["scores"]["map50_95"] <= 0.005


def test_the_variant_is_within_one_and_a_half_points_of_lsm_yolo():
    original, variant = (
        read_bundle(locate(f"{name}.wheat")).parity["pytorch"]["scores"]["map50_95"]
        for name in ("lsm-yolo", "lsm-yolo-tpu")
    )
    assert original - variant <= 0.015


def test_the_deformable_model_gets_the_reason_and_the_command(cli):
    run = cli("export", "lsm-yolo.wheat", "--target", "coral")
    assert run.failed_with("cannot sample", "spatial/convs.0", "lsm-yolo-tpu.wheat", "--for-tpu")


@pytest.mark.slow
def test_that_command_converts_a_run_which_then_still_detects(cli, fields, field):
    assert (
        cli(
            "train", "lsm-yolo.wheat", "--for-tpu", "--data", fields, "--epochs", 1, "-o", "run"
        ).code
        == 0
    )
    detector = Detector("run")
    assert detector.settings.architecture == "lsm-yolo-tpu"
    assert len(detector(field[0])) == pytest.approx(len(field[1]), rel=0.3)
    assert cli("train", "edgedet-n", "--for-tpu", "--data", fields, "-o", "b").failed_with(
        "as it is"
    )


def test_calibrating_on_black_images_fails(cli, tmp_path, fields):
    (tmp_path / "data/train").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "data/train/0.jpg"), np.zeros((256, 256, 3), np.uint8))
    (tmp_path / "data/train/0.txt").touch()
    shutil.copytree(fields, tmp_path / "data/val")
    run = cli("export", "edgedet-n.wheat", "--target", "coral", "--data", "data")
    assert run.failed_with("parity gate", "mAP50-95 points", "harmed most")
    assert not list(tmp_path.glob("*.edgedet"))


def test_each_export_calibrates_afresh(cli, tmp_path, field):
    def file_from(image):
        cv2.imwrite(str(tmp_path / "photo.jpg"), image)
        export = ("export", "edgedet-n.wheat", "--target", "coral", "--data", "photo.jpg")
        assert cli(*export, "-o", "a.edgedet").code == 0
        return read_bundle(tmp_path / "a.edgedet").members[TFLITE]

    alone = file_from(field[0])
    assert file_from(field[0] // 2 + 30) != alone
    assert file_from(field[0]) == alone


def test_each_remedy_lessens_the_error(fields, monkeypatch):
    """Kernels of 4 bits make the error plain to see."""
    for module in ("export.tflite.ops", "train.rounded_graph"):
        monkeypatch.setattr(f"edgedet.{module}.LARGEST_WEIGHT", 7)
    monkeypatch.setattr(quantization_aware, "STEPS", 60)
    source = open_source(locate("edgedet-n.wheat"))
    settings = ModelSettings.from_json({**vars(source.settings), "size": (192, 192)})
    images, graph = gather_images(fields, settings), specialise(source.graph, settings)
    inputs, unseen = (
        network_inputs(each, settings) for each in (images.calibration, images.checking)
    )
    ranges, _ = calibrate(graph, settings, [pixels[0].copy for pixels in inputs])
    exact = OnnxRuntime(graph.SerializeToString())

    def error(tuning):
        tuning = Tuning.from_bytes(tuning.to_bytes())
        content = lower(tuning.apply(graph), make_plan(graph, {**ranges, **tuning.ranges}))
        rounded = Interpreter(content, settings.strides)
        pairs = np.array([(exact(x)[0], as_floats(rounded(x))[0]) for x in unseen])
        return np.square(np.diff(1 / (1 + np.exp(-pairs)), axis=1)).mean()

    corrected = correct_biases(graph, ranges, settings, inputs)
    tuned = quantization_aware.fine_tune(graph, make_plan(graph, ranges), corrected, inputs)
    assert error(Tuning()) > 1.1 * error(corrected) > 1.2 * error(tuned)


@pytest.mark.slow
def test_remedies_run_only_when_needed_and_travel_with_the_bundle(
    cli, fields, tmp_path, monkeypatch
):
    monkeypatch.setattr(quantization_aware, "STEPS", 2)
    lenient = ("--max-map-loss", 50, "--max-count-bias", 50)
    export = ("export", "edgedet-n.wheat", "--target", "coral", "--data", fields, *lenient)
    monkeypatch.setattr(coral, "_GOAL_MAP_POINTS", 50)
    assert "bias correction" not in cli(*export).err
    monkeypatch.setattr(coral, "_GOAL_MAP_POINTS", -50)
    every = coral._tunings
    monkeypatch.setattr(coral, "_tunings", lambda *given: list(every(*given))[-1:])
    assert "Rounded with quantisation-aware" in cli(*export, "-o", "a.edgedet").out
    assert cli("export", "a.edgedet", "--size", 512, *lenient, "-o", "b.edgedet").code == 0
    first, second = (read_bundle(tmp_path / f"{name}.edgedet").members[TFLITE] for name in "ab")
    assert first == second


def test_the_static_check_finds_each_kind_of_fault(coral_bundle):
    def faults(spoil):
        model = schema.ModelT.InitFromPackedBuf(read_bundle(coral_bundle).members[TFLITE])
        graph = model.subgraphs[0]
        spoil(model.operatorCodes[1], [graph.tensors[each] for each in graph.operators[1].inputs])
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return " ".join(check_statically(bytes(builder.Output())).faults)

    assert faults(lambda *_: None) == ""
    assert "version 6" in faults(lambda code, _: setattr(code, "version", 6))
    assert "(GATHER) is not an op" in faults(lambda code, _: setattr(code, "builtinCode", 36))
    assert "not in integers" in faults(lambda _, inputs: setattr(inputs[0], "type", 0))
    assert "three dimensions" in faults(lambda _, inputs: setattr(inputs[0], "shape", [2, 4, 4, 3]))
    assert "grouped" in faults(lambda _, inputs: setattr(inputs[0], "shape", [1, 4, 4, 6]))
    assert "may not fit" in StaticCheck({}, 7_000_000, []).lines()[0]


def test_the_printed_command_finishes_an_uncompiled_bundle(cli, compiler, coral_bundle, tmp_path):
    shutil.copy(coral_bundle, tmp_path / "my model.edgedet")
    printed = cli("export", "my model.edgedet", "-o", "my model.edgedet").out
    command = shlex.split(printed.split("finish it with: edgedet ")[1].splitlines()[0])
    compiler(TABLE)
    assert "mapped all 12 ops" in cli(*command).out
    members = read_bundle(tmp_path / "my model.edgedet").members
    assert members[COMPILED] == read_bundle(coral_bundle).members[TFLITE]


@pytest.mark.parametrize(
    ("report", "ending", "words"),
    [
        (
            PARTIAL,
            "touch model_edgetpu.tflite",
            "5 of 17 ops stay on the CPU, first because of RESIZE",
        ),
        ("Compilation failed: too large.\nCompilation failed!", "false", "too large"),
        ("Something new", "touch model_edgetpu.tflite", "lists no ops"),
        (TABLE, "true", "no usable model"),
    ],
)
def test_anything_short_of_a_whole_mapping_fails(
    cli, compiler, coral_bundle, tmp_path, report, ending, words
):
    (tmp_path / "kept.edgedet").write_text("earlier")
    compiler(report, ending)
    assert cli("export", coral_bundle, "-o", "kept.edgedet").failed_with(words, "--size 512, 448")
    assert (tmp_path / "kept.edgedet").read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "on_tpu", "on_cpu", "cause"),
    [
        ("oplog_full_yolov5n_160.log", 262, 0, None),
        ("oplog_full_yolov8n_192.log", 257, 0, None),
        ("stdout_full_facenet.txt", 214, 0, None),
        ("stdout_failed_large_activations.txt", 0, 0, "large activation tensors"),
        ("stdout_partial_yolov5s_224.txt", 289, 5, "CONCATENATION: Operation is otherwise"),
        ("stdout_partial_yolov9t_tail_only.txt", 719, 31, "GATHER: Operation not supported"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_real_compiler_reports(shared, name, on_tpu, on_cpu, cause, newline):
    mapping = parse_report((shared / "data/edgetpu_logs" / name).read_text().replace("\n", newline))
    assert (mapping.on_tpu, mapping.on_cpu) == (on_tpu, on_cpu)
    assert cause in mapping.cause if cause else mapping.cause is None
    assert (mapping.streamed == "15.06MiB") == ("facenet" in name)


def test_a_compiler_that_runs_out_of_time_says_so():
    report = "Started a compilation timeout timer\nCompilation timeout. Why.\nCompilation failed! "
    assert parse_report(report).cause == "Compilation timeout. Why."
