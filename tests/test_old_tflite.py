"""The wheel beside a tflite-runtime about as old as the Edge TPU compiler, on Python 3.8."""

import shutil
import sys

import pytest
from installs import Install, box_f1, built_wheel
from programs import succeed

from edgedet.bundle import TFLITE, read_bundle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old_tflite(board_python, tmp_path_factory):
    install = Install.new(board_python, tmp_path_factory.mktemp("coral"), "tflite-runtime==2.7.0")
    install.add(f"{built_wheel(tmp_path_factory)}[coral]")
    assert install.python("import tflite_runtime as t; print(t.__version__)") == "2.7.0"
    return install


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
    command = ("predict", tmp_path / "a.edgedet", *photos)
    there = old_tflite.json(*command)
    assert {record["backend"] for record in there} == {"tflite"}
    # The fast kernels of each version round in their own way, so a few boxes differ.
    assert box_f1(there, cli(*command, "--json").json) > 0.9

    (tmp_path / "a.tflite").write_bytes(read_bundle(tmp_path / "a.edgedet").members[TFLITE])
    program = (WITH_REFERENCE_KERNELS, tmp_path / "a.tflite", photos[0])
    here = succeed(sys.executable, "-c", *program, cwd=tmp_path).strip()
    assert old_tflite.python(*program) == here != ""


def test_the_coral_backend_passes_on_old_tflite(old_tflite, coral_bundle):
    old_tflite.pass_tests(["edge_tpu"], f"--coral-bundle={coral_bundle}")
