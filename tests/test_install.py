"""The built wheel on the board's Python, and the README's commands."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgedet import Detector, zoo

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.slow


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)


def succeed(*command, cwd):
    finished = run(*command, cwd=cwd)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A folder outside the checkout whose bin/ has the wheel's base install on Python 3.8."""
    python = os.environ.get("EDGEDET_BOARD_PYTHON")
    if not python:
        pytest.skip("needs Python 3.8: set EDGEDET_BOARD_PYTHON to it")
    folder = tmp_path_factory.mktemp("board")
    succeed(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT, cwd=folder)
    succeed(python, "-m", "venv", folder, cwd=folder)
    succeed("bin/pip", "install", *(folder / "dist").glob("*.whl"), cwd=folder)
    assert succeed("bin/python", "-V", cwd=folder).startswith("Python 3.8.")
    assert run("bin/python", "-c", "import torch", cwd=folder).returncode != 0
    return folder


@pytest.mark.parametrize("name", zoo.shipped_weights())
def test_the_wheel_predicts_on_python_38_without_torch(board, fields, name):
    succeed("bin/edgedet", "predict", name, fields, "-o", "out", cwd=board)
    here = Detector(name)
    records = json.loads((board / "out/detections.json").read_text())
    assert len(records) == 10
    for record in records:
        assert record["count"] == pytest.approx(len(here(record["image"])), abs=1)


def test_the_other_board_commands_run_on_python_38(board, fields):
    def edgedet(*arguments):
        return json.loads(succeed("bin/edgedet", *arguments, "--json", cwd=board))

    assert len(edgedet("models")) == len(zoo.architectures())
    assert edgedet("eval", "edgedet-n.wheat", "--data", fields)["map50"] > 0.9
    assert edgedet("bench", "edgedet-n.wheat", "--seconds", 0.1)[0]["fps"] > 0
    assert edgedet("predict", "edgedet-n.wheat", fields, "--classes", "wheat_head")[0]["count"] > 0


def test_a_missing_extra_names_its_install_command(board, fields):
    for extra, options in (("export", []), ("train", ["edgedet-n", "--data", fields, "-o", "run"])):
        finished = run("bin/edgedet", extra, *options, cwd=board)
        assert finished.returncode == 1
        assert f'pip install ".[{extra}]"' in finished.stderr
        assert "Traceback" not in finished.stderr


@pytest.mark.parametrize("real", [False, True], ids=["rendered", "real"])
def test_make_demo(tmp_path, request, real):
    data = [f"DATA={request.getfixturevalue('shared') / 'data/wheat'}"] if real else []
    output = succeed("make", "demo", f"OUT={tmp_path}", *data, cwd=ROOT)
    assert "INT8 against the source" in output
    assert "onnxruntime" in output
    assert len(list((tmp_path / "predictions/drawn").iterdir())) == (62 if real else 24)


def test_the_documented_python_runs(tmp_path, fields):
    (tmp_path / "field.jpg").write_bytes((fields / "images/rendered_0000.jpg").read_bytes())
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = [
        code
        for page in pages
        for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)
    ]
    assert examples
    for code in examples:
        assert succeed(sys.executable, "-c", code, cwd=tmp_path)
