"""Surveys whose processes are killed, alone and on a Ray cluster, with a shipped model."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import ray_cluster
from flights import at, write_photo
from surveys import ORIGIN, UTM, ring, write_mosaic, write_plots

from edgedet.data.rendered import render_field

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def imagery(tmp_path_factory):
    """A mosaic and a flight with a broken photo, and in `expected` their undisturbed results."""
    folder = tmp_path_factory.mktemp("imagery")
    scene = np.hstack([render_field(seed)[0] for seed in range(3)])
    write_mosaic(folder / "mosaic.tif", np.tile(scene, (8, 3, 1)), 0.0005)
    for number in range(12):
        photo = np.roll(np.tile(scene, (2, 1, 1)), 300 * number, axis=1)
        place = at(number % 4, number // 4 * 0.7)
        write_photo(folder / f"flight/{number:02}.jpg", photo, place, RelativeAltitude=0.768)
    os.truncate(folder / "flight/05.jpg", 9000)
    crs = {"type": "name", "properties": {"name": UTM}}
    write_plots(folder / "plots.geojson", {"a": ring(1, -3, 3, -1) + ORIGIN}, crs=crs)
    for name in ("mosaic.tif", "flight"):
        finish(start(folder / name, folder / "expected" / name))
    return folder


def start(source, output, *options, environment=None):
    command = ["edgedet", "survey", "edgedet-n.wheat", source, "-o", output, *options]
    command += ["--plots", source.parent / "plots.geojson"]
    return subprocess.Popen(
        [sys.executable, "-m", *command],
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(survey, code=0):
    try:
        messages = survey.communicate(timeout=150)[1]
    finally:
        survey.kill()
    assert survey.returncode == code, messages
    assert "Traceback" not in messages
    return messages


def wait_for(condition, survey):
    while not (met := condition()):
        assert survey.poll() is None, f"It ended first: {survey.stderr.read()}"
        time.sleep(0.005)
    return met


def assert_equal_results(output, source):
    expected = source.parent / "expected" / source.name
    for name in ("detections.geojson", "plots.csv", "density.tif", "report.html"):
        assert (output / name).read_bytes() == (expected / name).read_bytes(), name
    ours, theirs = (json.loads((each / "survey.json").read_text()) for each in (output, expected))
    assert {**ours, "request": None} == {**theirs, "request": None}
    assert ours["count"] > 500


def test_a_killed_survey_resumes_with_equal_results(imagery, tmp_path):
    survey = start(imagery / "mosaic.tif", tmp_path)
    wait_for(lambda: len(list(tmp_path.glob(".survey/*.npz"))) >= 2, survey)
    survey.kill()
    finish(survey, -signal.SIGKILL)
    assert not list(tmp_path.glob("[!.]*"))
    assert "parts are already searched" in finish(start(imagery / "mosaic.tif", tmp_path))
    assert_equal_results(tmp_path, imagery / "mosaic.tif")


@pytest.fixture
def cluster():
    with tempfile.TemporaryDirectory() as home:  # pytest's paths are too long for Ray's sockets
        environment = {**os.environ, **ray_cluster.ENVIRONMENT, "HOME": home, "RAY_TMPDIR": home}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [sys.executable, ray_cluster.__file__], env=environment, **pipes
        ) as process:
            address, *pids = process.stdout.readline().split()
            yield SimpleNamespace(address=address, nodes=[*map(int, pids)], environment=environment)


def busy_worker(node):
    """The process that is searching a view on that node, if there is one."""
    with contextlib.suppress(OSError):  # they come and go
        for children in Path(f"/proc/{node}/task").glob("*/children"):
            for child in children.read_text().split():
                if Path(f"/proc/{child}/cmdline").read_text().startswith("ray::_observe"):
                    return int(child)
    return None


def test_a_cluster_gives_equal_results_though_a_worker_and_a_node_die(imagery, cluster, tmp_path):
    def survey_with_a_kill(name, victim):
        options = ("--cluster", cluster.address)
        survey = start(imagery / name, tmp_path / name, *options, environment=cluster.environment)
        worker = wait_for(lambda: busy_worker(cluster.nodes[0]), survey)
        os.kill(cluster.nodes[0] if victim == "node" else worker, signal.SIGKILL)
        finish(survey)
        assert_equal_results(tmp_path / name, imagery / name)

    survey_with_a_kill("flight", "worker")
    survey_with_a_kill("mosaic.tif", "node")

    (imagery / "only-here").symlink_to("/proc/self/cwd/flight")  # each process has its own
    options = ("--cluster", cluster.address)
    with contextlib.chdir(imagery):
        survey = start(imagery / "only-here", tmp_path, *options, environment=cluster.environment)
        assert "Mount the imagery at the same path" in finish(survey, 1)

    stranger = {**cluster.environment, "RAY_AUTH_TOKEN": "wrong"}
    survey = start(imagery / "flight", tmp_path / "refused", *options, environment=stranger)
    assert "Cannot join the Ray cluster" in finish(survey, 1)
