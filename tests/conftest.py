import functools
import json
import logging
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import standins
from kernels import build_on_cpu
from PIL import Image

from edgedet import Detector, jetson
from edgedet.bundle import write_bundle
from edgedet.cli import main
from edgedet.data.rendered import render_field, write_fields
from edgedet.export.exporter import export
from edgedet.locate import locate

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--coral-bundle", type=Path, help="for a Python too old to export one")


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def failed_with(self, *words):
        assert self.code != 0
        assert all(str(word) in self.err for word in words), self.err
        return True


@pytest.fixture(autouse=True)
def _library_logging():
    """The command line takes the log over; each test starts as a program that embeds us does."""
    log = logging.getLogger("edgedet")
    log.handlers, log.propagate = [], True


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process and in `tmp_path`. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["edgedet", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        code = exit_.value.code
        return Run(1, out, err + code) if isinstance(code, str) else Run(code or 0, out, err)

    return run


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("EDGEDET_TEST_DATA"):
        pytest.skip("needs real data: set EDGEDET_TEST_DATA to the folder with data/ and peers/")
    return Path(os.environ["EDGEDET_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def board_python():
    if not os.environ.get("EDGEDET_BOARD_PYTHON"):
        pytest.skip("needs Python 3.8: set EDGEDET_BOARD_PYTHON to it")
    return os.environ["EDGEDET_BOARD_PYTHON"]


@pytest.fixture(scope="session")
def field():
    """A rendered image, which no test may change, and its boxes."""
    image, xyxy = render_field(1)
    image.flags.writeable = False
    return image, xyxy


@pytest.fixture(scope="session")
def fields(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    write_fields(folder, range(10))
    return folder


@pytest.fixture
def own_fields(fields, tmp_path):
    """A copy that a test may spoil."""
    return shutil.copytree(fields, tmp_path / "fields")


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """Small photos of blue and red squares, which a network learns in seconds."""
    folder, random = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    (folder / "classes.txt").write_text("blue\nred\n")
    for number in range(14):
        image, lines = random.integers(0, 70, (96, 96, 3), np.uint8), []
        for class_id, left in zip(random.permutation(2), (0, 48)):
            x, y, side = random.integers((left, 0, 22), (left + 16, 64, 32))
            image[y : y + side, x : x + side, 2 - 2 * class_id] = 230
            box = np.array([x + side / 2, y + side / 2, side, side]) / 96
            lines.append(" ".join(map(str, [class_id, *box])))
        Image.fromarray(image).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="session")
def detector():
    return Detector("edgedet-n.wheat")


@pytest.fixture(scope="session")
def jetson_bundle(tmp_path_factory):
    """Small, so that the stand-in is quick."""

    @functools.lru_cache(None)
    def make(model="edgedet-n.wheat", precision="fp16"):
        path = tmp_path_factory.mktemp("bundles") / f"{precision}.edgedet"
        options = {"target": "orin-nano", "size": (192, 128), "precision": precision}
        write_bundle(path, export(locate(model), **options))
        return path

    return make


@pytest.fixture(scope="session")
def coral_bundle(tmp_path_factory, pytestconfig):
    if pytestconfig.getoption("coral_bundle"):
        return pytestconfig.getoption("coral_bundle")
    path = tmp_path_factory.mktemp("bundles") / "coral.edgedet"
    write_bundle(path, export(locate("edgedet-n.wheat"), target="coral", size=(192, 128)))
    return path


@pytest.fixture
def frames(field):
    """At the trained scale for those small bundles."""
    return [field[0][60 * n : 60 * n + 256, 50 * n : 50 * n + 384] for n in range(8)]


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A stand-in GPU with TensorRT and an empty cache. `gpu.install` changes its libraries."""
    gpu = standins.Gpu()

    def install(**options):
        for name, module in standins.modules(gpu, **options).items():
            monkeypatch.setitem(sys.modules, name, module)

    install()
    gpu.install = install
    monkeypatch.setenv("EDGEDET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDACXX", "no-such-compiler")
    monkeypatch.delenv("EDGEDET_PLUGIN", raising=False)
    return gpu


@pytest.fixture
def board(monkeypatch, tmp_path):
    """Makes this machine an Orin Nano. Call it with files to add or change."""
    monkeypatch.setattr(jetson, "ROOT", tmp_path / "root")

    def write(files):
        for name, text in files.items():
            (jetson.ROOT / name).parent.mkdir(parents=True, exist_ok=True)
            (jetson.ROOT / name).write_text(text)

    write(
        {
            "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit\0",
            "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
        }
    )
    return write


@pytest.fixture
def program(monkeypatch, tmp_path):
    """Puts a shell script on the PATH."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    return write


@pytest.fixture
def tegrastats(program, monkeypatch, tmp_path):
    """Call it with the stand-in's behaviour. It leaves its process ids in the file `pids`."""
    script = Path(__file__).parent / "standins/tegrastats.py"
    program("tegrastats", f'exec {sys.executable} -I {script} "$@"')
    monkeypatch.setenv("FAKE_PIDS", str(tmp_path / "pids"))
    return lambda behaviour: monkeypatch.setenv("FAKE_TEGRASTATS", behaviour)


@pytest.fixture(scope="session")
def cpu_kernel(tmp_path_factory):
    return build_on_cpu(tmp_path_factory.mktemp("shim") / "run_kernel")


@pytest.fixture
def plugin(gpu, cpu_kernel, program, monkeypatch, tmp_path):
    """The real kernel as the stand-in's plugin, and a CMake that "builds" any loadable library."""
    gpu.plugin = cpu_kernel
    monkeypatch.setenv("CUDACXX", "true")
    library = "g++ -shared -x c++ /dev/null -o $2/libedgedet_plugin.so"
    program("cmake", f'echo "$@" >> {tmp_path}/cmake.log; [ $1 = -S ] || {library}')
