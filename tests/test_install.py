"""The built wheel and a git URL, on the oldest Python and the newest."""

import functools
import sys

import pytest
from installs import Install, box_f1, built_wheel, needs_program
from programs import ROOT

from edgedet import zoo

pytestmark = pytest.mark.slow

each_python = pytest.mark.parametrize("python", ["3.8", "newest"])
TARGETS = sorted(path.stem for path in (ROOT / "export").glob("*.yaml"))


@pytest.fixture(scope="module")
def installed(request, tmp_path_factory):
    """Call it with a Python, a source and any extra. A git URL gives the last commit."""

    @functools.lru_cache(None)
    def make(python, source="wheel", extra=""):
        program = sys.executable if python == "newest" else request.getfixturevalue("board_python")
        if source == "git":
            needs_program("git")
            url = f"git+{ROOT.as_uri()}"
        else:
            url = built_wheel(tmp_path_factory).as_uri()
        folder = tmp_path_factory.mktemp("install")
        install = Install.new(program, folder, f"edgedet[{extra}] @ {url}")
        assert install.python("import edgedet; print(edgedet.__file__)").startswith(str(folder))
        assert "No module named 'torch'" in install.run("bin/python", "-c", "import torch").stderr
        assert install.succeed("bin/python", "-V").startswith("Python 3.8.") == (python == "3.8")
        return install

    return make


@pytest.fixture
def photo(fields):
    return fields / "images/rendered_0000.jpg"


@each_python
@pytest.mark.parametrize("name", zoo.shipped_weights())
def test_the_wheel_predicts_with_each_shipped_model(installed, cli, photo, python, name):
    command = ("predict", name, photo)
    assert box_f1(installed(python).json(*command), cli(*command, "--json").json) > 0.95


@each_python
def test_a_git_url_predicts(installed, cli, photo, python):
    command = ("predict", "edgedet-n.wheat", photo)
    assert box_f1(installed(python, "git").json(*command), cli(*command, "--json").json) > 0.95


@each_python
def test_the_other_board_commands_run(installed, fields, python):
    install = installed(python)
    assert len(install.json("models")) == len(zoo.architectures())
    assert install.json("eval", "edgedet-n.wheat", "--data", fields)["map50"] > 0.9
    assert install.json("bench", "edgedet-n.wheat", "--seconds", 0.1)[0]["fps"] > 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("python", "source"), [("3.8", "wheel"), ("newest", "git")])
def test_the_export_extra_exports_every_target(installed, cli, photo, python, source, target):
    install, bundle = installed(python, source, "export"), f"{target}.edgedet"
    command = ("bin/edgedet", "export", "edgedet-n.wheat", "--target", target, "-o", bundle)
    if (python, target) == ("3.8", "coral"):
        assert "Python 3.11" in install.run(*command).stderr
        return
    install.succeed(*command)
    expected = cli("predict", "edgedet-n.wheat", photo, "--json").json
    assert box_f1(install.json("predict", bundle, photo), expected) > 0.85


@each_python
@pytest.mark.parametrize("extra", ["export", "train", "report", "maps", "coral"])
def test_a_missing_extra_names_its_install_command(installed, fields, coral_bundle, python, extra):
    arguments = {
        "export": ["export"],
        "train": ["train", "edgedet-n", "--data", fields, "-o", "run"],
        "report": ["bench", "edgedet-n.wheat", "--seconds", 0.1, "--report", "bench.html"],
        "maps": ["survey", "edgedet-n.wheat", fields],
        "coral": ["predict", coral_bundle, fields],
    }[extra]
    finished = installed(python).run("bin/edgedet", *arguments)
    assert finished.returncode == 1
    assert f'pip install ".[{extra}]"' in finished.stderr
    assert "Traceback" not in finished.stderr


def test_the_meters_scores_and_surveys_pass_on_python_38(board_python, tmp_path_factory, tmp_path):
    with_maps = f"edgedet[maps] @ {built_wheel(tmp_path_factory).as_uri()}"
    install = Install.new(board_python, tmp_path, with_maps, "pycocotools")
    names = ["power", "metrics", "positions", "plots", "survey_mosaic", "survey_photos"]
    install.pass_tests(names, "-k", "not real_")
