"""Installing edgedet outside the checkout."""

import json
import os
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import programs
import pytest
from programs import ROOT
from support import detections

from edgedet.metrics.matching import match


def needs_program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on the PATH")


def needs_python(variable, which):
    return os.environ.get(variable) or pytest.skip(f"needs {which}: set {variable} to it")


def uv(*arguments, cwd):
    program = Path(sys.executable).with_name("uv")
    return programs.succeed(program, "--quiet", "--no-config", *arguments, cwd=cwd)


def built_wheel(tmp_path_factory):
    """By way of the source archive, which must therefore be whole too."""
    folder = tmp_path_factory.getbasetemp() / "dist"
    if not list(folder.glob("*.whl")):
        uv("build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder.parent)
    return next(folder.glob("*.whl"))


def add_jetpack(python, folder, *requirements):
    """A folder of system packages. Like JetPack's, its OpenCV is unknown to pip."""
    options = ["--no-deps", "--python", python, "--target", folder]
    uv("pip", "install", *options, *requirements, cwd=folder.parent)
    shutil.rmtree(next(folder.glob("opencv*.dist-info")))
    return folder


@dataclass
class Install:
    """A folder with bin/python, whose programs see nothing of the checkout."""

    folder: Path
    variables: dict = field(default_factory=dict)

    @classmethod
    def new(cls, python, folder, *requirements):
        uv("venv", "--python", python, folder, cwd=folder)
        return cls(folder).add(*requirements)

    def add(self, *requirements):
        uv("pip", "install", "--python", "bin/python", *requirements, cwd=self.folder)
        return self

    def run(self, *command):
        return programs.run(*self._apart(), *command, cwd=self.folder)

    def succeed(self, *command):
        return programs.succeed(*self._apart(), *command, cwd=self.folder)

    def python(self, code, *arguments):
        return self.succeed("bin/python", "-c", code, *arguments).strip()

    def json(self, *arguments):
        return json.loads(self.succeed("bin/python", "-m", "edgedet", *arguments, "--json"))

    def pass_tests(self, names, *options):
        """Runs some of this suite against the edgedet that is installed here."""
        self.add("pytest", "hypothesis", "onnx")
        ignore = shutil.ignore_patterns("__pycache__")
        for name in ("tests", "examples"):
            shutil.copytree(ROOT / name, self.folder / name, ignore=ignore, dirs_exist_ok=True)
        files = [f"tests/test_{name}.py" for name in names]
        assert "skipped" not in self.succeed("bin/pytest", "-q", *files, *options)

    def _apart(self):
        return ["env", "-u", "PYTHONPATH", *(f"{k}={v}" for k, v in self.variables.items())]


def box_f1(records, expected):
    """Between two results of `predict --json`."""
    assert len(records) == len(expected)
    hits = boxes = 0
    for ours, theirs in zip(map(_as_detections, records), map(_as_detections, expected)):
        hits += match(ours, theirs.xyxy, theirs.class_id)[:, 0].sum()
        boxes += len(ours) + len(theirs)
    assert boxes
    return 2 * hits / boxes


def _as_detections(record):
    return detections(
        *([box[key] for box in record["detections"]] for key in ("xyxy", "confidence"))
    )
