"""Streams in real time: a real RTSP server, GStreamer, signals and long runs."""

import functools
import gc
import http.server
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from footage import (
    MODEL,
    Camera,
    number_in,
    numbered,
    read_log,
    read_summary,
    read_video,
    service_command,
    use_blob_model,
    wait_until,
    write_video,
)
from rtsp import PASSWORD, RtspCamera
from support import outputs_for, settings

from edgedet import Detector, EdgedetError
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.stream import Stream
from edgedet.sources.opening import open_feed

pytestmark = pytest.mark.slow
EDGEDET = Path(sys.executable).with_name("edgedet")


@pytest.fixture
def rtsp(tmp_path):
    if not (shutil.which("mediamtx") and shutil.which("ffmpeg")):
        pytest.skip("needs mediamtx and ffmpeg on the PATH")
    camera = RtspCamera(tmp_path, write_video(tmp_path / "a.mp4", map(numbered, range(70))))
    try:
        camera.start()
        yield camera
    finally:
        camera.kill()


@pytest.fixture
def flying(rtsp, tmp_path):
    """The example service's process, once it has logged a frame, and its folder."""
    command = [*service_command("edgedet-n.wheat", rtsp.url, "out"), "--record"]
    folder = tmp_path / "out/stream-001"
    with (tmp_path / "printed").open("w") as printed:
        process = subprocess.Popen(command, cwd=tmp_path, stdout=printed, stderr=printed)
    with process:
        try:
            wait_until(lambda: '"frame"' in logged(folder))
            yield process, folder
        finally:
            process.kill()


def logged(folder):
    log = folder / "detections.jsonl"
    return log.read_text() if log.exists() else ""


def test_frames_stay_fresh_for_a_slow_detector(monkeypatch):
    use_blob_model(monkeypatch, seconds=0.1)
    camera, ages = Camera(monkeypatch, rate=30), []
    for result in Detector(MODEL).stream(0):
        ages.append(time.time() - camera.taken_at[result.number])
        if result.seconds > 10:
            break
    assert np.percentile(ages, 95) < 0.25
    assert result.dropped == result.number + 1 - len(ages) > 190


def test_rtsp_skips_frames_for_a_slow_detector_and_does_not_fall_behind(monkeypatch, rtsp):
    use_blob_model(monkeypatch, seconds=0.1)
    with Detector(MODEL) as detector:
        results = list(itertools.islice(detector.stream(rtsp.url), 10, 40))
    steps = np.diff([number_in(result) for result in results]) % 70
    assert steps.sum() == results[-1].number - results[0].number
    assert steps.sum() / 30 == pytest.approx(results[-1].seconds - results[0].seconds, abs=0.25)


def test_a_killed_server_is_reconnected_and_the_password_stays_secret(rtsp, flying, tmp_path):
    process, folder = flying
    rtsp.kill()
    wait_until(lambda: "No frame for" in logged(folder))
    rtsp.start()
    wait_until(lambda: logged(folder).partition("No frame for")[2].count('"frame"') > 20)
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0

    frames = [row for row in read_log(folder) if "frame" in row]
    (gap,) = (row["gap"] for row in frames if row["gap"])
    assert np.diff([row["seconds"] for row in frames]).max() == pytest.approx(gap, abs=0.5)
    summary = read_summary(folder)
    assert (summary["frames"], summary["gaps"], summary["complete"]) == (len(frames), 1, True)
    assert len(read_video(folder / "video.mkv")) == summary["recorded_frames"]["video.mkv"] > 20
    assert "rtsp://***@127.0.0.1" in (tmp_path / "printed").read_text()
    for file in [tmp_path / "printed", *folder.iterdir()]:
        assert PASSWORD.encode() not in file.read_bytes()


@pytest.mark.parametrize("command", [["predict", "edgedet-n.wheat"], ["doctor", "--source"]])
def test_a_wrong_password_is_an_error_that_does_not_quote_it(rtsp, command):
    url = rtsp.url.replace(PASSWORD, "swordfish")
    finished = subprocess.run([EDGEDET, *command, url], capture_output=True, text=True)
    assert finished.returncode == 1
    assert "the address and the password" in finished.stdout + finished.stderr
    assert "swordfish" not in finished.stdout + finished.stderr


def test_silence_on_an_open_socket_is_reported_and_closing_returns(monkeypatch, rtsp):
    def on_gap(_):
        moments.append(time.time())
        detector.close()
        moments.append(time.time())

    use_blob_model(monkeypatch)
    detector, moments = Detector(MODEL), []
    stream = detector.stream(rtsp.url, on_gap=on_gap)
    next(stream)
    rtsp.freeze()
    frozen = time.time()
    assert all(result.captured_at < frozen + 1 for result in stream)
    reported, closed = moments
    assert reported - frozen < 5
    assert closed - reported < 5


def test_a_frozen_server_yields_no_old_frames_and_is_picked_up_again(monkeypatch, rtsp):
    use_blob_model(monkeypatch)
    with Detector(MODEL) as detector:
        stream = detector.stream(rtsp.url, give_up_after=30)
        next(stream)
        rtsp.freeze()
        frozen = time.time()
        threading.Timer(6.5, rtsp.thaw).start()
        back = next(result for result in stream if result.captured_at > frozen + 1)
    assert min(back.gap, back.captured_at - frozen) > 6


def test_log_and_video_survive_a_pulled_battery(flying):
    process, folder = flying
    time.sleep(10)
    process.kill()
    process.wait()
    rows = read_log(folder)
    assert rows[-1]["captured_at"] - rows[0]["captured_at"] >= 9
    for name in ("video.mkv", "drawn.mkv"):
        frames = read_video(folder / name)
        assert frames[-1][0] - frames[0][0] >= 9
        assert len(frames) > 100
        decode = ["ffmpeg", "-v", "error", "-i", folder / name, "-map", "0", "-c", "copy"]
        assert subprocess.run([*decode, "-f", "null", "-"], capture_output=True).stderr == b""


def test_a_file_stopped_by_a_signal_is_valid_and_marked_incomplete(tmp_path):
    video = write_video(tmp_path / "a.mp4", itertools.repeat(numbered(0), 3000))
    folder = tmp_path / "out/a-001"
    command = [EDGEDET, "predict", "edgedet-n.wheat", video, "-o", "out"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        wait_until(lambda: logged(folder))
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not read_summary(folder)["complete"]
    assert 0 < len(read_log(folder)) == len(read_video(folder / "drawn.mkv")) < 3000


def test_a_video_at_a_web_address_is_a_file(monkeypatch, tmp_path):
    use_blob_model(monkeypatch, seconds=0.01)
    video = write_video(tmp_path / "a.mkv", map(numbered, range(70)), codec="MJPG")
    (tmp_path / "cut.mkv").write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, detector = f"http://127.0.0.1:{server.server_port}", Detector(MODEL)
        assert list(map(number_in, detector.stream(f"{address}/a.mkv"))) == list(range(70))
        with pytest.raises(EdgedetError, match="incomplete"):
            list(detector.stream(f"{address}/cut.mkv"))
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b.mp4", "-c:v libx264 -bf 3"),
        ("b.MOV", "-c:v libx265 -pix_fmt yuv420p10le"),
        ("b.ts", "-c:v libx264"),
        ("b.h264", "-c:v libx264"),
        ("b.mp4", "-f lavfi -t 3 -i sine -movflags frag_keyframe+empty_moov"),
    ],
)
def test_videos_as_cameras_save_them_give_every_frame(monkeypatch, tmp_path, name, options):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg on the PATH")
    use_blob_model(monkeypatch)
    video = write_video(tmp_path / "a.mp4", map(numbered, range(30)), rate=25)
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", video, *options.split(), tmp_path / name], check=True
    )
    results = list(Detector(MODEL).stream(tmp_path / name))
    assert list(map(number_in, results)) == list(range(30))
    assert results[-1].seconds - results[5].seconds == pytest.approx(24 / 25, abs=0.01)


@pytest.fixture(scope="module")
def gstreamer_edgedet(tmp_path_factory):
    """Runs edgedet as JetPack does: on the system's OpenCV, which has GStreamer, and its NumPy."""
    python, folder = "/usr/bin/python3", tmp_path_factory.mktemp("gstreamer")
    if subprocess.run([python, "-c", "import cv2"], capture_output=True).returncode:
        pytest.skip("needs Debian's python3-opencv, with GStreamer's base plugins")
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
    install += ["--target", folder]
    subprocess.run([*install, "filelock", "pillow", "pyyaml", "rich", "typer"], check=True)
    subprocess.run([*install, "--no-deps", "onnxruntime"], check=True)
    environment = {"PYTHONPATH": f"{Path(__file__).parent.parent}:{folder}"}

    def predict(*arguments):
        command = [python, "-m", "edgedet", "predict", "edgedet-n.wheat", *arguments, "--json"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)

    return predict


def test_gstreamer_pipelines_are_files_or_live(gstreamer_edgedet):
    caps = "video/x-raw,width=320,height=240,framerate=30/1"
    rows = json.loads(gstreamer_edgedet(f"videotestsrc num-buffers=40 ! {caps}").stdout)
    assert [(row["frame"], row["width"]) for row in rows] == [(n, 320) for n in range(40)]
    rows = json.loads(gstreamer_edgedet(f"videotestsrc is-live=1 ! {caps}", "--time", "1s").stdout)
    assert 0.5 < rows[-1]["captured_at"] - rows[0]["captured_at"] < 1.1

    failed = gstreamer_edgedet(f"nosuchsrc password={PASSWORD} ! {caps}")
    assert failed.returncode == 1
    assert "gst-launch-1.0" in failed.stderr
    assert PASSWORD not in failed.stdout + failed.stderr


def test_100000_frames_leave_nothing_behind():
    """By the interpreter's own count of blocks. benchmarks/streams.py has megabytes and times."""
    small = settings(size=(64, 64), average_boxes=False)
    outputs = outputs_for([((4, 4, 12, 12), 0.9, 0)], small)
    pipeline = Pipeline(lambda _: outputs, small, confidence=0.5)
    feed = open_feed(itertools.repeat(numbered(0, small.size), 100_000))
    blocks = []
    for result in Stream(feed, pipeline, lambda found: found, track=False, keep_frames=True):
        if result.number % 20_000 == 19_999:
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert (len(blocks), len(result)) == (5, 1)
    assert blocks[-1] - blocks[0] < 1000
