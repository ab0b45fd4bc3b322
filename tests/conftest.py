import json
import os
import shutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import pytest

from edgedet import Detector
from edgedet.cli import main
from edgedet.data.rendered import render_field, write_fields

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")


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
def detector():
    return Detector("edgedet-n.wheat")
