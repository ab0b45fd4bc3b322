"""Us against Ultralytics: speed, accuracy and start-up in one interleaved run, on Linux.

    .venv/bin/python benchmarks/versus_ultralytics.py --data GWHD_FOLDER --peer yolo11n-wheat.pt

Exits with 1 when a target is missed. Run it on a quiet machine.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from contenders import Contender, Loaded
from peer_exports import EQUAL_SIZE, peer_at_512, peer_forms

from edgedet import Detections
from edgedet.bundle import write_bundle
from edgedet.cli.printing import print_table
from edgedet.data.dataset import Photo
from edgedet.data.formats import read_dataset
from edgedet.metrics.scores import score
from edgedet.sources.images import read_image

HEADLINE, PAPER, IMPORTED = "edgedet-n.wheat", "lsm-yolo.wheat", "The peer's weights in edgedet"
WARM_UP_FRAMES = 5
# Long enough for the last contender's spinning threads to go to sleep.
PAUSE_SECONDS = 0.3

# In a worker process: its contender and the frames.
_worker: dict[str, Any] = {}


def start_worker(contender: Contender, photos: list[Photo]) -> None:
    frames = [np.array(read_image(photo.path)) for photo in photos]
    _worker.update(contender=contender, loaded=contender.load(), frames=frames)


def time_frames() -> list[tuple[float, float]]:
    """Each frame's whole time and its network's, in milliseconds."""
    loaded: Loaded = _worker["loaded"]
    timings = []
    for frame in _worker["frames"][-WARM_UP_FRAMES:] + _worker["frames"]:
        started = time.perf_counter()
        result = loaded.detect(frame)
        timings.append((1000 * (time.perf_counter() - started), loaded.network_ms(result)))
    return timings[WARM_UP_FRAMES:]


def detect_for_scoring() -> list[Detections]:
    loaded = _worker["contender"].load(for_scoring=True)
    arrays = (loaded.arrays(loaded.detect(frame)) for frame in _worker["frames"])
    return [Detections(xyxy, scores, np.zeros(len(xyxy), int), ("",)) for xyxy, scores in arrays]


def first_result(contender: Contender, photo: Path) -> tuple[float, float]:
    """Seconds from starting a process to its first boxes, and its peak megabytes."""
    script = Path(__file__).with_name("first_result.py")
    command = [sys.executable, script, contender.model, "ours" if contender.ours else "peer", photo]
    started = time.time()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    finished, megabytes = map(float, output.split()[-2:])
    return finished - started, megabytes


def measure(contenders: list[Contender], photos: list[Photo], rounds: int) -> list[dict[str, Any]]:
    spawn = multiprocessing.get_context("spawn")
    timings: dict[Contender, list[tuple[float, float]]] = {each: [] for each in contenders}
    with ExitStack() as stack:
        workers = {
            each: stack.enter_context(ProcessPoolExecutor(1, spawn, start_worker, (each, photos)))
            for each in contenders
        }
        results = {each: pool.submit(detect_for_scoring).result() for each, pool in workers.items()}
        for _ in range(rounds):
            for each, pool in workers.items():
                time.sleep(PAUSE_SECONDS)
                timings[each] += pool.submit(time_frames).result()
    starts = [[first_result(each, photos[0].path) for each in contenders] for _ in range(rounds)]

    rows = []
    for each, (seconds, megabytes) in zip(contenders, np.median(starts, 0).tolist()):
        whole, network = np.transpose(timings[each])
        scores = score(photos, results[each], confidence=0.25)
        rows.append(
            {
                "name": each.name,
                "ours": each.ours,
                "ms": float(np.median(whole)),
                "outside_network": float(np.median(1 - network / whole)),
                "map50": scores.map50,
                "map50_95": scores.map50_95,
                "first_result_s": seconds,
                "peak_mb": megabytes,
            }
        )
    return rows


def targets(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each figure is held against whichever of the peer's forms at 640 px is best at it."""
    named = {row["name"]: row for row in rows}
    ours, paper, imported = named[HEADLINE], named[PAPER], named[IMPORTED]
    peers = [row for row in rows if not row["ours"] and row["name"] != EQUAL_SIZE]

    def lead(row: dict[str, Any], key: str) -> float:
        return min(peer[key] for peer in peers) / row[key]

    def points(row: dict[str, Any]) -> float:
        return 100 * (row["map50_95"] - max(peer["map50_95"] for peer in peers))

    least = [
        ("Speed, times the peer's", lead(ours, "ms"), 10),
        ("AP50", ours["map50"], 0.93),
        ("AP50-95", ours["map50_95"], 0.51),
        ("AP50-95, points over the peer's", points(ours), 0),
        ("Share inside the network", 1 - ours["outside_network"], 0.75),
        ("First result, times sooner", lead(ours, "first_result_s"), 5),
        ("Peak memory, times less", lead(ours, "peak_mb"), 5),
        ("The peer's weights: speed", lead(imported, "ms"), 2),
        ("The peer's weights: points gained", points(imported), -0.5),
        (f"{PAPER}: speed", lead(paper, "ms"), 1),
        (f"{PAPER}: AP50", paper["map50"], 0.914),
        (f"{PAPER}: AP50-95", paper["map50_95"], 0.51),
    ]
    return [
        {"figure": figure, "measured": measured, "at_least": target, "met": measured >= target}
        for figure, measured, target in least
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a one-class dataset with splits")
    parser.add_argument("--peer", type=Path, required=True, help="an Ultralytics YOLO11n .pt")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for exports")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    arguments = parser.parse_args()

    from edgedet.export.exporter import export

    dataset = read_dataset(arguments.data)
    calibration = [photo.path for photo in dataset.train[::4]]
    inputs = hashlib.sha256(arguments.peer.read_bytes() + str(calibration).encode()).hexdigest()
    work = arguments.work / inputs[:12]
    imported = work / "peer.edgedet"
    write_bundle(imported, export(arguments.peer, data=arguments.data))
    contenders = [
        Contender(HEADLINE, HEADLINE, ours=True),
        Contender(PAPER, PAPER, ours=True),
        Contender(IMPORTED, str(imported), ours=True),
        *peer_forms(arguments.peer, calibration, work),
        peer_at_512(work),
    ]

    rows = measure(contenders, dataset.scored, arguments.rounds)
    verdicts = targets(rows)
    speed = {"ms": ".2f", "outside_network": ".0%", "first_result_s": ".2f", "peak_mb": ".0f"}
    print_table(rows, {"name": "", "map50": ".3f", "map50_95": ".3f", **speed})
    print_table(verdicts, {"figure": "", "measured": ".3f", "at_least": "g", "met": ""})
    if arguments.json:
        arguments.json.write_text(json.dumps({"rows": rows, "targets": verdicts}, indent=2))
    sys.exit(not all(verdict["met"] for verdict in verdicts))


if __name__ == "__main__":
    main()
