"""As much of Dockerfile.jetson as runs without Docker or a board."""

import sys
from pathlib import Path

import pytest
from installs import Install, add_jetpack
from programs import ROOT, succeed

pytestmark = pytest.mark.slow


def test_the_dockerfile_passes_hadolint():
    succeed(Path(sys.executable).with_name("hadolint"), "Dockerfile.jetson", cwd=ROOT)


@pytest.fixture(scope="module")
def container(tmp_path_factory, board_python):
    """The Dockerfile's copying and Python steps, run in a folder on JetPack 5's Python."""
    folder = tmp_path_factory.mktemp("container")
    system = add_jetpack(board_python, folder / "system", "opencv-python-headless==4.5.4.60")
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
    Install(folder).succeed("sh", "-c", python_step)
    (next(folder.glob("venv/lib/*/site-packages")) / "jetpack.pth").write_text(str(system))
    return Install(folder / "venv")


def test_the_board_side_passes_in_the_containers_python(container):
    assert container.run("bin/python", "-c", "import torch").returncode != 0
    container.pass_tests(["tensorrt", "engines", "doctor", "detector"])
    container.pass_tests(["streams", "tracking", "folders"], "-m", "not slow")
