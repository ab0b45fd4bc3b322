"""`Detector.stream` on files and stand-in cameras. CI runs this file on Python 3.8 too."""

import itertools
import subprocess
import sys
import threading
import time

import cv2
import numpy as np
import pytest
from footage import (
    MODEL,
    Camera,
    number_in,
    numbered,
    use_blob_model,
    wait_until,
    write_video,
)

from edgedet import Detector, EdgedetError
from edgedet.sources import live
from edgedet.sources.video import VideoSource


@pytest.fixture
def blobs(monkeypatch):
    use_blob_model(monkeypatch)
    with Detector(MODEL) as detector:
        yield detector


@pytest.fixture
def camera(monkeypatch):
    monkeypatch.setattr(live, "GAP_SECONDS", 0.4)
    monkeypatch.setattr(live, "_RETRY_SECONDS", 0.1)
    camera = Camera(monkeypatch)
    yield camera
    camera.sending.set()


def noisy(count):
    """Grain gives every frame its share of the file's bytes."""
    grain = np.random.default_rng(0).integers(0, 60, (count, 160, 320, 1), np.uint8)
    return [np.maximum(numbered(number), grain[number]) for number in range(count)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "mp4v"), ("vol 7 ! blé.MOV", "mp4v"), ("a.avi", "MJPG"), ("a.mkv", "mp4v")],
)
def test_a_file_gives_every_frame_with_its_time(monkeypatch, tmp_path, name, codec):
    use_blob_model(monkeypatch, seconds=0.003)
    video = write_video(tmp_path / name, map(numbered, range(40)), rate=500, codec=codec)
    results = list(Detector(MODEL).stream(video))
    assert [number_in(each) for each in results] == [each.number for each in results]
    assert [each.seconds for each in results] == pytest.approx(np.arange(40) / 500, abs=1e-3)
    assert {(each.dropped, each.captured_at, each.frame) for each in results} == {(0, None, None)}


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "mp4v")])
def test_a_file_cut_short_gives_what_it_has_and_then_an_error(blobs, tmp_path, name, codec):
    video = write_video(tmp_path / name, noisy(40), codec=codec)
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 3 // 4])
    results = []
    with pytest.raises(EdgedetError, match=f"{name} is cut short"):
        results.extend(blobs.stream(video))
    assert 10 < len(results) < 40


@pytest.mark.parametrize("content", [b"", b"not a video" * 100, None], ids=["empty", "text", "cut"])
def test_a_file_that_cannot_be_played_is_an_error(blobs, tmp_path, content):
    video = write_video(tmp_path / "a.mp4", noisy(5))
    video.write_bytes(video.read_bytes()[:9000] if content is None else content)
    with pytest.raises(EdgedetError, match=r"a\.mp4 cannot be opened.*Copy"):
        blobs.stream(video)


@pytest.mark.parametrize(
    ("source", "words"),
    [("absent.mp4", "does not exist"), (numbered(0), "call the detector"), (None, "iterable")],
)
def test_a_bad_source_is_an_error_at_once(blobs, source, words):
    with pytest.raises(EdgedetError, match=words):
        blobs.stream(source)


def test_a_folder_of_frames_comes_in_counting_order(blobs, tmp_path):
    for number in range(12):
        cv2.imwrite(str(tmp_path / f"frame{number}.png"), numbered(number))
    assert [number_in(each) for each in blobs.stream(tmp_path)] == list(range(12))


def test_kept_frames_outlive_a_reused_buffer(blobs):
    def frames(buffer):
        for number in range(5):
            buffer[:] = numbered(number)
            yield buffer

    results = list(blobs.stream(frames(numbered(0)), keep_frames=True))
    assert len(results) == 5
    assert all(np.array_equal(each.frame, numbered(each.number)) for each in results)


def test_a_file_is_worked_on_while_the_caller_is_busy_but_not_far_ahead(blobs, tmp_path):
    selected, select = [], blobs._select
    blobs._select = lambda found: selected.append(found) or select(found)
    with blobs.stream(write_video(tmp_path / "a.mp4", map(numbered, range(40)))) as stream:
        next(stream)
        wait_until(lambda: len(selected) > 1)
        time.sleep(0.1)
        assert len(selected) < 6


def test_a_slow_detector_gets_the_newest_frame_and_a_count_of_the_rest(monkeypatch, camera):
    use_blob_model(monkeypatch, seconds=0.05)
    with Detector(MODEL) as detector:
        stream = detector.stream(0)
        for served in range(10):
            newest_before = len(camera.taken_at) - 2
            result = next(stream)
            assert result.number >= newest_before
            assert number_in(result) == result.number % 70
            assert result.dropped == result.number - served
            assert camera.taken_at[result.number] - 0.01 <= result.captured_at <= time.time()
    assert result.dropped > 20
    wait_until(lambda: camera.open_now == 0)


def test_an_unplugged_camera_is_reported_and_comes_back(blobs, camera, caplog):
    def plug_in(seconds):
        silences.append(seconds)
        camera.plugged_in = True

    silences = []
    stream = blobs.stream("/dev/video9", on_gap=plug_in)
    next(stream)
    camera.plugged_in = False
    back = next(result for result in stream if result.gap)
    assert back.gap >= silences[0] >= live.GAP_SECONDS
    assert next(stream).gap == 0
    assert camera.open_now == 1 < len(camera.opened_with)
    assert "no frame for" in caplog.text
    assert "is back after" in caplog.text


def test_a_silent_camera_gives_no_frames_and_does_not_hold_up_closing(blobs, camera):
    stream = blobs.stream(0, on_gap=lambda _: threading.Thread(target=blobs.close).start())
    first = next(stream)
    camera.sending.clear()
    numbers = [first.number, *(result.number for result in stream)]
    assert numbers == sorted(set(numbers))
    assert numbers[-1] < len(camera.taken_at)
    camera.sending.set()
    wait_until(lambda: camera.open_now == 0)


def test_patience_can_be_limited(blobs, camera):
    stream = blobs.stream(0, give_up_after=0.3)
    next(stream)
    camera.plugged_in = False
    with pytest.raises(EdgedetError, match="has sent no frame"):
        list(stream)
    with pytest.raises(EdgedetError, match=r"cannot be opened.*connected"):
        blobs.stream(0)


def test_leaving_the_loop_releases_the_camera(blobs, camera):
    for _ in blobs.stream(0):
        assert camera.open_now == 1
        break
    wait_until(lambda: camera.open_now == 0)


def test_a_closed_detector_never_looks_like_an_empty_stream(blobs, camera):
    opened_before = blobs.stream(0)
    blobs.close()
    with pytest.raises(EdgedetError, match="closed"):
        next(opened_before)
    with pytest.raises(EdgedetError, match="closed"):
        next(blobs.stream([numbered(0)]))


def test_a_usb_camera_is_asked_for_the_size_given(blobs, camera):
    next(blobs.stream("2@1280x720"))
    assert camera.opened_with == [2]
    assert camera.settings[cv2.CAP_PROP_FRAME_HEIGHT] == 720


def test_a_csi_camera_is_opened_through_argus(blobs, camera, monkeypatch):
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(EdgedetError, match=r"csi:1 needs GStreamer.*pip uninstall"):
        blobs.stream("csi:1")
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    assert next(blobs.stream("csi:1@3840x2160")).captured_at
    elements = [element.split()[0] for element in camera.opened_with[0].split(" ! ")]
    assert (elements[0], elements[-1]) == ("nvarguscamerasrc", "appsink")
    assert "sensor-id=1 ! video/x-raw(memory:NVMM),width=3840,height=2160" in camera.opened_with[0]


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://pilot:hunter2@127.0.0.1:8554/live",
        "rtsp://pilot:a@b/c#hunter2@127.0.0.1/live",
        "rtsp://pilot:two words hunter2@127.0.0.1/live",
        "http://127.0.0.1/video.cgi?user=pilot&p=hunter2",
        "rtsp://127.0.0.1/user=admin_password=hunter2_channel=1.sdp",
        "srt://127.0.0.1:9000?passphrase=hunter2",
        "rtspsrc location=rtsp://pilot:hunter2@127.0.0.1/live ! decodebin",
        'rtspsrc location=rtsp://127.0.0.1/live user-pw="my hunter2" ! decodebin',
    ],
)
def test_a_source_is_named_without_its_password(address):
    name = str(VideoSource(address))
    assert "hunter2" not in name
    assert "127.0.0.1" in name


@pytest.mark.parametrize("slip", ["rtsp:/pilot:hunter2@127.0.0.1/a", "pilot:hunter2@127.0.0.1/a"])
def test_a_mistyped_address_is_quoted_without_its_password(blobs, slip):
    with pytest.raises(EdgedetError, match=r"^[^2]*\*\*\*@127"):
        blobs.stream(slip)


def test_an_address_in_the_models_place_is_not_quoted():
    with pytest.raises(EdgedetError, match=r"^The model is an address[^2]*$"):
        Detector("rtsp://pilot:hunter2@127.0.0.1/live")


def test_a_program_may_exit_in_the_middle_of_a_stream(tmp_path):
    video = write_video(tmp_path / "a.mp4", itertools.repeat(numbered(0), 200))
    program = (
        "import sys, edgedet;"
        "stream = edgedet.Detector('edgedet-n.wheat').stream(sys.argv[1]);"
        "print(next(stream).number)"
    )
    finished = subprocess.run(
        [sys.executable, "-c", program, video], capture_output=True, timeout=60
    )
    assert (finished.returncode, finished.stdout.strip(), finished.stderr) == (0, b"0", b"")
