"""Videos, cameras and a detector with known answers."""

import json
import string
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from support import blob_network, painted, settings

from edgedet.bundle import Bundle
from edgedet.runtime import detector as detector_module
from edgedet.runtime.backends import Backend

SIZE = (320, 160)
MODEL = "blobs"
SERVICE = Path(__file__).parent.parent / "examples/edgedet.service"


def use_blob_model(monkeypatch, *, seconds=0.0):
    """Every Detector then finds coloured patches, whatever the shipped weights are."""
    own = settings(size=SIZE)
    look = blob_network(own)

    def network(pixels):
        time.sleep(seconds)
        return look(pixels)

    bundle = Bundle("cpu", "onnxruntime", "fp32", own, {})
    monkeypatch.setattr(detector_module, "read_bundle", lambda _: bundle)
    monkeypatch.setattr(detector_module, "locate", lambda _: Path("blobs.edgedet"))
    monkeypatch.setattr(detector_module, "open_backend", lambda *_: Backend("", "cpu", [network]))


def numbered(number, size=SIZE):
    """One square, whose place tells the frame's number."""
    left = 4 * (number % 70)
    return painted(size, [(left, 64, left + 24, 88)])


def number_in(found):
    (box,) = found.xyxy
    return round((box[0] + box[2] - 24) / 8)


def write_video(path, frames, *, rate=30, codec="mp4v"):
    frames = list(frames)
    writer = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*codec), rate, frames[0].shape[1::-1]
    )
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def read_video(path):
    """Each frame's time in seconds, and its pixels."""
    capture, frames = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG), []
    while (pixels := capture.read()[1]) is not None:
        frames.append((capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, pixels))
    return frames


def read_log(folder):
    return [json.loads(line) for line in (folder / "detections.jsonl").read_text().splitlines()]


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text())


def service_command(model, source, state):
    """The example unit's command, as systemd would fill it in."""
    program, *words = SERVICE.read_text().partition("ExecStart=")[2].splitlines()[0].split()
    values = {"MODEL": model, "SOURCE": source, "STATE_DIRECTORY": state}
    here = Path(sys.executable).with_name(Path(program).name)
    return [str(here), *(string.Template(word).substitute(values) for word in words)]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Camera:
    """Stands in for OpenCV's capture. Like a driver, it queues the frames that nobody reads."""

    def __init__(self, monkeypatch, rate=100):
        self.rate, self.picture = rate, numbered
        self.plugged_in, self.sending = True, threading.Event()
        self.sending.set()
        self.opened_with, self.open_now, self.settings = [], 0, {}
        self.taken_at = []
        real = cv2.VideoCapture
        monkeypatch.setattr(
            cv2,
            "VideoCapture",
            lambda name, *rest: (real if str(name).endswith(".mkv") else self._open)(name, *rest),
        )

    def _open(self, name, *_):
        self.opened_with.append(name)
        opened = self.plugged_in
        self.open_now += opened
        self._due = time.time()
        return SimpleNamespace(
            isOpened=lambda: opened,
            get=lambda key: {cv2.CAP_PROP_FPS: self.rate, **self.settings}.get(key, 0),
            set=self.settings.__setitem__,
            read=self._read,
            release=self._release,
        )

    def _read(self):
        if not self.sending.is_set():
            self.sending.wait()
            self._due = time.time()
        self._due += 1 / self.rate
        time.sleep(max(0, self._due - time.time()))
        if not self.plugged_in:
            return False, None
        self.taken_at.append(self._due)
        return True, np.array(self.picture(len(self.taken_at) - 1))

    def _release(self):
        self.open_now -= 1
