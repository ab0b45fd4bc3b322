"""Long streams and crowded ones: memory, time a frame, and what tracking and recording cost.

    .venv/bin/python benchmarks/streams.py

Exits with 1 if memory or time grows over 160,000 frames and 100,000 tracks. Linux only.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from edgedet import Detections, Detector
from edgedet.cli.printing import print_table
from edgedet.data.rendered import render_field
from edgedet.field.tracking import Tracker

MODEL = "edgedet-n.wheat"
LONG_RUN, LEAST_TRACKS, PARTS = 160_000, 100_000, 5
MOST_GROWTH_MB, MOST_SLOWING = 5, 1.25
VIDEOS = {(320, 240): 600, (1920, 1080): 300, (3840, 2160): 60}
"""Each size's frames."""
OPTIONS = {"plain": [], "tracked": ["--track"], "tracked_and_drawn": ["--track", "-o", "out"]}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def long_run() -> bool:
    """Scenes that change every four frames, so that tracks are short."""
    scenes = [render_field(seed, (640, 480))[0] for seed in range(40)]
    frames = itertools.cycle(scene for scene in scenes for _ in range(4))
    rows = []
    with Detector(MODEL) as detector, detector.stream(frames, track=True) as stream:
        for _ in range(PARTS):
            started = time.perf_counter()
            for result in itertools.islice(stream, LONG_RUN // PARTS):
                row = {"frames": result.number + 1, "counted": sum(result.counts.values())}
            milliseconds = 1000 * (time.perf_counter() - started) * PARTS / LONG_RUN
            rows.append({**row, "ms": milliseconds, "mb": resident_mb()})
    print_table(rows, {"frames": "d", "counted": "d", "ms": ".2f", "mb": ".1f"})
    first, last = rows[0], rows[-1]
    steady = last["mb"] - first["mb"] < MOST_GROWTH_MB and last["ms"] < MOST_SLOWING * first["ms"]
    return steady and last["counted"] >= LEAST_TRACKS


def crowds() -> None:
    rows, random = [], np.random.default_rng(0)
    ground = cv2.resize(render_field(0)[0], (4200, 2160))
    for count in (0, 50, 5000):
        corners, tracker, seconds = random.uniform(0, (3800, 2100), (count, 2)), Tracker(), []
        for shift in range(0, 300, 15):
            xyxy = np.hstack([corners, corners + 12]) - (shift, 0, shift, 0)
            found = Detections(xyxy, np.ones(count), np.zeros(count, int), ("object",))
            started = time.perf_counter()
            tracker.update(found, ground[:, shift : shift + 3840])
            seconds.append(time.perf_counter() - started)
        rows.append(
            {
                "objects": count,
                "counted": tracker.counts["object"],
                "tracking_ms": 1000 * np.median(seconds),
            }
        )
    print_table(rows, {"objects": "d", "counted": "d", "tracking_ms": ".2f"})


def videos(folder: Path) -> None:
    """Frames a second of the whole command, on H.264."""
    rows = []
    for (width, height), count in VIDEOS.items():
        ground = np.tile(render_field(0)[0], (3, 5, 1))
        cv2.imwrite(str(folder / "ground.bmp"), ground)
        pan = f"loop={count}:1,crop={width}:{height}:4*n:0,format=yuv420p"
        encode = ["ffmpeg", "-v", "error", "-y", "-i", "ground.bmp", "-vf", pan]
        encode += ["-frames", str(count), "-preset", "veryfast", "flight.mp4"]
        subprocess.run(encode, cwd=folder, check=True)
        row: dict[str, object] = {"size": f"{width}x{height}"}
        for name, options in OPTIONS.items():
            command = [sys.executable, "-m", "edgedet", "predict", MODEL, "flight.mp4", *options]
            started = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            row[name] = count / (time.perf_counter() - started)
        rows.append(row)
    print_table(rows, {"size": "", **dict.fromkeys(OPTIONS, ".1f")})


def main() -> None:
    crowds()
    with tempfile.TemporaryDirectory() as scratch:
        videos(Path(scratch))
    sys.exit(not long_run())


if __name__ == "__main__":
    main()
