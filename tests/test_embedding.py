"""The examples, and supervision's detections."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from footage import SERVICE, service_command, write_video
from support import assert_same, detections

from edgedet import Detections, EdgedetError

EXAMPLES = SERVICE.parent


def test_the_camera_loop_counts_a_field(field, tmp_path):
    image, xyxy = field
    ground = np.pad(image, [(0, 0), (200, 200), (0, 0)])
    video = write_video(tmp_path / "a.mp4", (ground[:, x : x + 1224] for x in range(0, 200, 25)))
    command = [sys.executable, EXAMPLES / "camera_loop.py", "edgedet-n.wheat", video]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert len(lines) == 8
    counted = int(re.search(r"'wheat_head': (\d+)", lines[-1])[1])
    assert counted == pytest.approx(len(xyxy), rel=0.15)


def test_systemd_accepts_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    installed = tmp_path / SERVICE.name
    program = service_command("", "", tmp_path)[0]
    installed.write_text(SERVICE.read_text().replace("/opt/edgedet/bin/edgedet", program))
    checked = subprocess.run(["systemd-analyze", "verify", installed], capture_output=True)
    assert checked.returncode == 0
    assert SERVICE.name.encode() not in checked.stderr


@pytest.fixture
def supervision():
    return pytest.importorskip("supervision", reason="needs the peers extra")


@pytest.mark.slow
def test_detections_go_to_supervision_and_back(supervision):
    names = ("person", "car", "bus")
    found = detections([(10, 30, 50, 70), (60, 30, 90, 80)], [0.9, 0.5], [2, 0], names)
    found = replace(found, tracker_id=np.array([7, 3]))
    theirs = found.to_supervision()
    assert theirs["class_name"].tolist() == ["bus", "person"]
    assert theirs.area.tolist() == [1600, 1500]
    assert (
        supervision.BoxAnnotator().annotate(np.zeros((99, 99, 3), np.uint8), theirs)[30, 30].any()
    )
    for back in (Detections.from_supervision(theirs), Detections.from_supervision(theirs, names)):
        assert_same(back, found)
        assert (back.class_name.tolist(), back.tracker_id.tolist()) == (["bus", "person"], [7, 3])
    theirs.xyxy[:] = 0
    assert found.xyxy.all()


@pytest.mark.slow
def test_empty_and_incomplete_supervision_detections(supervision):
    assert detections([]).to_supervision().is_empty()
    empty = Detections.from_supervision(supervision.Detections.empty())
    assert (len(empty), empty.class_name.tolist()) == (0, [])
    with pytest.raises(EdgedetError, match="no confidence"):
        Detections.from_supervision(supervision.Detections(np.ones((1, 4))))
    with pytest.raises(EdgedetError, match="Class 4 is not among"):
        Detections.from_supervision(
            detections([(0, 0, 9, 9)], 0.5, 4, tuple("abcde")).to_supervision(), "a"
        )


def test_without_supervision_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(EdgedetError, match="pip install supervision"):
        detections([]).to_supervision()
