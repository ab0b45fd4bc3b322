"""The built wheel on the board's Python."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from programs import ROOT, run, succeed
from support import detections

from edgedet import Detector, zoo
from edgedet.bundle import TFLITE, read_bundle
from edgedet.metrics.matching import match

pytestmark = pytest.mark.slow


def pass_tests(environment, names, *options):
    """Runs some of this suite against the edgedet that is installed there."""
    succeed("bin/pip", "install", "pytest", "hypothesis", "onnx", cwd=environment)
    shutil.copytree(ROOT / "tests", environment / "tests", ignore=shutil.ignore_patterns("__*__"))
    files = [f"tests/test_{name}.py" for name in names]
    assert "skipped" not in succeed("bin/pytest", "-q", *files, *options, cwd=environment)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, board_python):
    """A folder outside the checkout whose bin/ has the wheel's base install on Python 3.8."""
    folder = tmp_path_factory.mktemp("board")
    succeed(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, cwd=folder)
    succeed(board_python, "-m", "venv", folder, cwd=folder)
    succeed("bin/pip", "install", *(folder / "dist").glob("*.whl"), cwd=folder)
    assert succeed("bin/python", "-V", cwd=folder).startswith("Python 3.8.")
    assert run("bin/python", "-c", "import torch", cwd=folder).returncode != 0
    return folder


@pytest.mark.parametrize("name", zoo.shipped_weights())
def test_the_wheel_predicts_on_python_38_without_torch(wheel, fields, name):
    succeed("bin/edgedet", "predict", name, fields, "-o", "out", cwd=wheel)
    here = Detector(name)
    records = json.loads((wheel / "out/detections.json").read_text())
    assert len(records) == 10
    for record in records:
        assert record["count"] == pytest.approx(len(here(record["image"])), abs=1)


def test_the_other_board_commands_run_on_python_38(wheel, fields):
    def edgedet(*arguments):
        return json.loads(succeed("bin/edgedet", *arguments, "--json", cwd=wheel))

    assert len(edgedet("models")) == len(zoo.architectures())
    assert edgedet("eval", "edgedet-n.wheat", "--data", fields)["map50"] > 0.9
    assert edgedet("bench", "edgedet-n.wheat", "--seconds", 0.1)[0]["fps"] > 0
    assert edgedet("predict", "edgedet-n.wheat", fields, "--classes", "wheat_head")[0]["count"] > 0


def test_the_power_meters_and_scores_pass_on_python_38(wheel, board_python, tmp_path):
    succeed(board_python, "-m", "venv", tmp_path, cwd=tmp_path)
    succeed("bin/pip", "install", *(wheel / "dist").glob("*.whl"), "pycocotools", cwd=tmp_path)
    pass_tests(tmp_path, ["power", "metrics"], "-k", "not real_line")


def test_a_missing_extra_names_its_install_command(wheel, fields):
    for extra, options in (("export", []), ("train", ["edgedet-n", "--data", fields, "-o", "run"])):
        finished = run("bin/edgedet", extra, *options, cwd=wheel)
        assert finished.returncode == 1
        assert f'pip install ".[{extra}]"' in finished.stderr
        assert "Traceback" not in finished.stderr


@pytest.fixture(scope="module")
def old_tflite(wheel, board_python, tmp_path_factory):
    """The wheel beside a tflite-runtime about as old as the Edge TPU compiler."""
    folder = tmp_path_factory.mktemp("coral")
    succeed(board_python, "-m", "venv", folder, cwd=folder)
    succeed("bin/pip", "install", "tflite-runtime==2.7.0", cwd=folder)
    succeed("bin/pip", "install", f"{next((wheel / 'dist').glob('*.whl'))}[coral]", cwd=folder)
    assert "Version: 2.7.0" in succeed("bin/pip", "show", "tflite-runtime", cwd=folder)
    return folder


WITH_REFERENCE_KERNELS = """
import hashlib, sys, cv2
from edgedet.runtime.backends.tflite.interpreter import import_interpreter
library = import_interpreter()
kernels = library.OpResolverType.BUILTIN_REF
model = library.Interpreter(sys.argv[1], experimental_op_resolver_type=kernels)
model.allocate_tensors()
(pixels,) = model.get_input_details()
_, height, width, _ = pixels["shape"]
model.set_tensor(pixels["index"], cv2.imread(sys.argv[2])[None, :height, :width].copy())
model.invoke()
for output in model.get_output_details():
    print(hashlib.sha256(model.get_tensor(output["index"]).tobytes()).hexdigest())
"""


@pytest.mark.parametrize("name", ["edgedet-n.wheat", "lsm-yolo-tpu.wheat", "yolo11n"])
def test_old_tflite_gives_the_same_detections(old_tflite, cli, request, tmp_path, fields, name):
    model, photos, options = name, sorted(fields.rglob("*.jpg"))[:2], []
    if name == "yolo11n":
        shared = request.getfixturevalue("shared")
        model, photos = (
            shared / "peers/yolo11n-wheat.pt",
            sorted(shared.glob("data/wheat/val/*"))[:3],
        )
        (tmp_path / "photos").mkdir()
        for photo in photos:
            shutil.copy(photo, "photos")
        options = ["--data", "photos", "--min-box-f1", 0.8]
    assert cli("export", model, "--target", "coral", *options, "-o", "a.edgedet").code == 0
    command = ("predict", tmp_path / "a.edgedet", *photos, "--json")
    there = json.loads(succeed("bin/edgedet", *command, cwd=old_tflite))
    # The fast kernels of each version round in their own way, so a few boxes differ.
    hits = boxes = 0
    for old, new in zip(there, cli(*command).json):
        assert old["backend"] == "tflite"
        old, new = as_detections(old), as_detections(new)
        hits += match(old, new.xyxy, new.class_id)[:, 0].sum()
        boxes += len(old) + len(new)
    assert 2 * hits / boxes > 0.9

    (tmp_path / "a.tflite").write_bytes(read_bundle(tmp_path / "a.edgedet").members[TFLITE])
    old, new = (
        succeed(
            python, "-c", WITH_REFERENCE_KERNELS, tmp_path / "a.tflite", photos[0], cwd=old_tflite
        )
        for python in ("bin/python", sys.executable)
    )
    assert old == new != ""


def as_detections(record):
    return detections(
        *([box[key] for box in record["detections"]] for key in ("xyxy", "confidence"))
    )


def test_the_coral_backend_passes_on_old_tflite(old_tflite, coral_bundle):
    pass_tests(old_tflite, ["edge_tpu"], f"--coral-bundle={coral_bundle}")


def test_the_dockerfile_passes_hadolint():
    succeed(Path(sys.executable).with_name("hadolint"), "Dockerfile.jetson", cwd=ROOT)


@pytest.fixture(scope="module")
def container(tmp_path_factory, board_python):
    """The Dockerfile's copying and Python steps, run in a folder on JetPack 5's Python."""
    folder = tmp_path_factory.mktemp("container")
    system = folder / "system"  # for JetPack's own OpenCV
    succeed(
        board_python,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "-t",
        system,
        "opencv-python-headless==4.5.4.60",
        cwd=folder,
    )
    shutil.rmtree(next(system.glob("*.dist-info")))
    steps = (ROOT / "Dockerfile.jetson").read_text().replace("\\\n", "").splitlines()
    for words in (step.split()[1:] for step in steps if step.startswith("COPY")):
        (folder / "source").mkdir(exist_ok=True)
        for name in words[:-1]:
            assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
            succeed("cp", "-r", ROOT / name, words[-1], cwd=folder)
    (python_step,) = (step[4:] for step in steps if step.startswith("RUN python3"))
    # Only the last command may see the system's OpenCV, as when building on another machine.
    python_step = python_step.replace("python3", board_python, 1)
    python_step = python_step.replace("venv/bin/python", f"PYTHONPATH={system} venv/bin/python")
    succeed("sh", "-c", python_step, cwd=folder)
    (next(folder.glob("venv/lib/*/site-packages")) / "jetpack.pth").write_text(str(system))
    return folder


def test_the_board_side_passes_in_the_containers_python(container):
    assert run("venv/bin/python", "-c", "import torch", cwd=container).returncode != 0
    succeed("venv/bin/pip", "uninstall", "--yes", "onnxsim", cwd=container)  # as on aarch64
    pass_tests(container / "venv", ["tensorrt", "engines", "doctor", "detector"])
