"""`edgedet predict` and `edgedet doctor` on videos and stand-in cameras."""

import csv
import json
import os
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flights import HOME, at, metres_from
from footage import (
    MODEL,
    SIZE,
    Camera,
    numbered,
    read_log,
    read_summary,
    read_video,
    use_blob_model,
    wait_until,
    write_video,
)
from support import painted

from edgedet.doctor import camera as camera_check
from edgedet.predict import durable, recorder
from edgedet.sources import live

CORNERS = [(330 + 45 * index, 10 + 53 * index % 130) for index in range(6)]
PAN = 16
"""Pixels a frame. From 16 m up with a 90 degree view, a pixel is 0.1 m."""


@pytest.fixture(autouse=True)
def _blobs(monkeypatch):
    use_blob_model(monkeypatch)
    monkeypatch.setattr(live, "GAP_SECONDS", 0.3)
    monkeypatch.setattr(camera_check, "WATCH_SECONDS", 0.2)


@pytest.fixture
def flight(tmp_path):
    """Forty frames, flying east over six objects."""
    ground = painted((1000, SIZE[1]), [(x, y, x + 16, y + 16) for x, y in CORNERS])
    frames = (ground[:, PAN * number :][:, : SIZE[0]] for number in range(40))
    return write_video(tmp_path / "DJI_0001.MP4", frames, rate=10)


def write_subtitles(path, seconds=5, gimbal="[gb_yaw: 0.0 gb_pitch: -90.0 gb_roll: 0.0]"):
    """Once a second, so most frames fall between two records."""
    cues = []
    for second in range(seconds):
        longitude, latitude = at(PAN * second, 0)
        cues.append(
            f"{second + 1}\n00:00:{second:02},000 --> 00:00:{second + 1:02},000\n"
            f"[latitude: {latitude:.8f}] [longitude: {longitude:.8f}] [rel_alt: 16.000] {gimbal}\n"
        )
    path.write_text("\n".join(cues))


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_video_gives_a_log_recordings_and_counts(cli, flight):
    printed = cli("predict", MODEL, flight, "--track", "--record", "-o", "out", "--json").json
    folder = Path("out/DJI_0001-001")
    assert printed == read_log(folder)
    assert [(row["frame"], row["seconds"]) for row in printed] == [(n, n / 10) for n in range(40)]
    ids = {box["tracker_id"] for row in printed for box in row["detections"]}
    assert {int(row["tracker_id"]) for row in rows_of(folder / "objects.csv")} == ids
    summary = read_summary(folder)
    assert (len(ids), summary["counts"], summary["complete"]) == (6, {"thing": 6}, True)

    original, plain = read_video(flight), read_video(folder / "video.mkv")
    assert [seconds for seconds, _ in plain] == pytest.approx(np.arange(40) / 10)
    left, top, right, _ = map(round, printed[25]["detections"][-1]["xyxy"])
    for video, has_boxes in ((plain, False), (read_video(folder / "drawn.mkv"), True)):
        change = np.abs(video[25][1].astype(int) - original[25][1])[top, left:right].mean()
        assert (change > 40) == has_boxes


def test_a_second_run_keeps_the_first(cli, flight):
    assert "40 frames, counted 6 thing" in cli("predict", MODEL, flight, "--track", "-o", "out").out
    assert cli("predict", MODEL, flight, "--no-draw", "--time", "1s", "-o", "out").code == 0
    assert [len(read_log(folder)) for folder in sorted(Path("out").iterdir())] == [40, 10]
    assert not Path("out/DJI_0001-002/drawn.mkv").exists()


def test_a_folder_of_videos_skips_earlier_recordings_and_survives_a_bad_one(cli, flight):
    Path("A.mp4").write_text("not a video")
    for _ in range(2):
        run = cli("predict", MODEL, ".", "-o", "out", "--json")
        assert run.failed_with("A.mp4 cannot be opened", "1 of 2")
        bad, *good = json.loads(run.out)
        assert (bad["count"], len(good)) == (None, 40)


def test_subtitles_beside_a_video_place_each_object(cli, flight):
    write_subtitles(flight.with_suffix(".SRT"))
    assert cli("predict", MODEL, flight, "--track", "--field-of-view", 90, "-o", "out").code == 0
    folder = Path("out/DJI_0001-001")
    truth = (np.array(CORNERS) + 8 - np.divide(SIZE, 2)) * (0.1, -0.1)
    features = json.loads((folder / "objects.geojson").read_text())["features"]
    points = sorted(feature["geometry"]["coordinates"] for feature in features)
    np.testing.assert_allclose(metres_from(points, HOME), truth, atol=0.15)
    rows = rows_of(folder / "objects.csv")
    assert sorted([float(row["longitude"]), float(row["latitude"])] for row in rows) == points
    boxes = read_log(folder)[19]["detections"]
    in_one_frame = sorted((box["longitude"], box["latitude"]) for box in boxes)
    np.testing.assert_allclose(metres_from(in_one_frame, HOME), truth, atol=0.15)


def test_what_subtitles_lack_is_named_and_never_guessed(cli, flight):
    write_subtitles(flight.with_suffix(".srt"), seconds=2, gimbal="")
    run = cli("predict", MODEL, flight, "--json")
    assert "--yaw, --pitch, --field-of-view" in run.err
    assert "latitude" not in run.json[20]["detections"][0]
    assert cli("predict", MODEL, flight, "--yaw", 0).failed_with("--pitch, --field-of-view")

    run = cli("predict", MODEL, flight, "--yaw", 0, "--pitch", -90, "--field-of-view", 90, "--json")
    assert "no record at 2.10 s" in run.err
    assert run.json[10]["detections"][0]["latitude"] == pytest.approx(HOME[1], abs=1e-4)
    assert run.json[30]["detections"][0]["latitude"] is None


def test_a_real_phantoms_subtitles_place_objects_ahead_of_it(cli, flight, shared):
    subtitles = shared / "data/dji/p4_rtk.SRT"
    run = cli("predict", MODEL, flight, "--telemetry", subtitles, "--field-of-view", 20, "--json")
    box = run.json[10]["detections"][0]
    ((east, north),) = metres_from((box["longitude"], box["latitude"]), (-58.851745, -34.237922))
    # 85.8 m up, looking 24.4 degrees down on a bearing of 110.
    assert 150 < np.hypot(east, north) < 250
    assert 100 < np.degrees(np.arctan2(east, north)) < 121


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["DJI_0001.MP4", "--record"], "with -o"),
        (["DJI_0001.MP4", "--time", "soon"], "not a duration"),
        (["DJI_0001.MP4", "--height", 30], "no SRT file"),
        (["DJI_0001.MP4", "--telemetry", "absent.srt"], "absent.srt"),
        (["DJI_0001.MP4", "-o", "DJI_0001.MP4"], "Cannot write"),
        (["DJI_0001.MP4", "0"], "command of its own"),
        (["0", "--height", 30], "goes with a video file"),
        (["a.jpg", "--track"], "one image"),
        (["a.jpg", "--time", "1s"], "for video"),
    ],
)
def test_options_that_do_not_fit_are_errors(cli, flight, arguments, words):
    Path("a.jpg").touch()
    assert cli("predict", MODEL, *arguments).failed_with(words)


def test_a_text_file_is_not_played_as_a_video(cli):
    Path("notes.txt").write_text("Flew at noon.\n" * 400)
    assert cli("predict", MODEL, "notes.txt").failed_with("notes.txt is not a JPEG")


def test_a_recording_keeps_true_time_across_dropped_frames(cli, monkeypatch):
    use_blob_model(monkeypatch, seconds=0.04)
    Camera(monkeypatch)
    assert "dropped" in cli("predict", MODEL, 0, "--time", "0.6s", "-o", "out").out
    folder = Path("out/camera-001")
    rows = read_log(folder)
    assert rows[-1]["dropped"] == read_summary(folder)["dropped"] > len(rows) > 2
    recorded = [seconds for seconds, _ in read_video(folder / "drawn.mkv")]
    assert recorded == pytest.approx([row["seconds"] for row in rows], abs=0.002)
    assert rows[0]["captured_at"] == pytest.approx(time.time(), abs=30)


def test_a_lost_camera_is_logged_and_is_never_an_empty_scene(cli, monkeypatch):
    camera = Camera(monkeypatch)
    threading.Timer(0.3, setattr, [camera, "plugged_in", False]).start()
    run = cli("predict", MODEL, 0, "--give-up-after", "0.6s", "-o", "out")
    assert run.failed_with("has sent no frame")
    *frames, gap, end = read_log(Path("out/camera-001"))
    assert {row["count"] for row in frames} == {1}
    assert (gap["count"], end["count"]) == (None, None)
    assert not read_summary(Path("out/camera-001"))["complete"]


def test_a_filling_disk_stops_the_video_and_not_the_log(cli, flight, monkeypatch):
    free = iter([1e12] * 10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free, 1e6)))
    assert cli("predict", MODEL, flight, "-o", "out").failed_with("frame 10", "nearly full")
    assert len(read_log(Path("out/DJI_0001-001"))) == 40
    assert len(read_video("out/DJI_0001-001/drawn.mkv")) == 10


def test_a_recording_plays_wherever_it_is_cut(cli, flight):
    cli("predict", MODEL, flight, "-o", "out")
    whole, lengths = Path("out/DJI_0001-001/drawn.mkv").read_bytes(), []
    for share in (0.3, 0.6, 0.9):
        # After a power cut, a file may also end in blocks that were never written.
        Path("cut.mkv").write_bytes(whole[: int(share * len(whole))] + bytes(4096))
        lengths.append(len(read_video("cut.mkv")))
    assert lengths == pytest.approx([12, 24, 36], abs=5)


def test_what_is_written_reaches_the_disk_without_closing(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    file = durable.DurableFile(tmp_path / "log")
    file.append(b"first line\n")
    wait_until(lambda: any(status.st_size == 11 for status in synced))
    assert tmp_path.stat().st_ino in [status.st_ino for status in synced]
    file.close()


def preflight(cli):
    rows = json.loads(cli("doctor", "--source", 0, "-o", "flights/today", "--json").out)
    return {row["check"]: f"{row['status']}: {row['detail']}" for row in rows}


def test_doctor_tries_the_camera_and_the_disk(cli, monkeypatch, tmp_path):
    camera = Camera(monkeypatch, rate=20)
    found = preflight(cli)
    assert found["Camera"].startswith("ok: 0 gives 320x160 at")
    assert "minutes" in found["Disk"]
    assert list(tmp_path.iterdir()) == []

    camera.picture = lambda _: numbered(0)
    assert preflight(cli)["Camera"].endswith("frozen")
    camera.picture = lambda _: numbered(0) * 0
    assert preflight(cli)["Camera"].endswith("blank")
    camera.plugged_in = False
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=recorder.RESERVE_BYTES)
    )
    found = preflight(cli)
    assert found["Camera"].startswith("fault")
    assert "too full" in found["Disk"]
