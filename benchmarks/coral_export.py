"""Our Coral export against Ultralytics' INT8 TFLite export: time taken and accuracy lost.

    .venv/bin/python benchmarks/coral_export.py --data GWHD_FOLDER --peer yolo11n-wheat.pt \\
        --peer-python ENV/bin/python

The peer's exporter needs its own torch, so it runs in ENV, which has
ultralytics-opencv-headless, litert-torch and ai-edge-quantizer. Exits with 1 if we lose too much.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from contenders import PEER_ENVIRONMENT
from peer_exports import calibration_data

from edgedet import Detections
from edgedet.bundle import read_bundle
from edgedet.cli.printing import print_table
from edgedet.data.dataset import Dataset
from edgedet.data.formats import read_dataset
from edgedet.export.tflite.check import check_statically
from edgedet.metrics.scores import score

MOST_POINTS_LOST = 0.5
CALIBRATION_PHOTOS = 64

PEER_EXPORT = """
import sys, ultralytics
ultralytics.YOLO("peer.pt").export(format="litert", quantize=8, imgsz=640, data=sys.argv[1])
"""
PEER_DETECT = """
import json, sys, ultralytics
model = ultralytics.YOLO(sys.argv[1], task="detect")
found = [model(photo, conf=0.001, max_det=10000, verbose=False)[0].boxes for photo in sys.argv[2:]]
json.dump([[boxes.xyxy.tolist(), boxes.conf.tolist()] for boxes in found], open("found.json", "w"))
"""


def seconds_to_run(command: list[Any], folder: Path) -> float:
    started = time.perf_counter()
    environment = {**os.environ, **PEER_ENVIRONMENT}
    subprocess.run(command, cwd=folder, env=environment, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def row(name: str, seconds: float, before: float, after: float, tflite: bytes) -> dict[str, Any]:
    return {
        "export": name,
        "seconds": seconds,
        "float": before,
        "int8": after,
        "points_lost": 100 * (before - after),
        "static_faults": len(check_statically(tflite).faults),
    }


def ours(name: str, model: Any, data: Path, folder: Path) -> dict[str, Any]:
    """The time includes the gate, which scores both forms on the validation photos."""
    options = ["--target", "coral", "--data", data, "-o", "ours.edgedet"]
    seconds = seconds_to_run([sys.executable, "-m", "edgedet", "export", model, *options], folder)
    bundle = read_bundle(folder / "ours.edgedet")
    before, after = (
        bundle.parity["own"][key]["map50_95"] for key in ("reference_scores", "scores")
    )
    return row(name, seconds, before, after, bundle.members["model.tflite"])


def peers(python: Path, dataset: Dataset, folder: Path) -> dict[str, Any]:
    step = max(1, len(dataset.train) // CALIBRATION_PHOTOS)
    photos = [photo.path for photo in dataset.train[::step][:CALIBRATION_PHOTOS]]
    seconds = seconds_to_run([python, "-c", PEER_EXPORT, calibration_data(photos, folder)], folder)
    (tflite,) = folder.glob("peer*.tflite")

    def map50_95(model: Any) -> float:
        seconds_to_run(
            [python, "-c", PEER_DETECT, model, *(p.path for p in dataset.scored)], folder
        )
        results = [
            Detections(
                np.array(xyxy).reshape(-1, 4), np.array(scores), np.zeros(len(scores), int), ("",)
            )
            for xyxy, scores in json.loads((folder / "found.json").read_text())
        ]
        return score(dataset.scored, results, confidence=0.25).map50_95

    return row("Ultralytics", seconds, map50_95("peer.pt"), map50_95(tflite), tflite.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a one-class dataset with splits")
    parser.add_argument("--peer", type=Path, required=True, help="an Ultralytics YOLO11n .pt")
    parser.add_argument("--peer-python", type=Path, help="without it, only our exports are run")
    arguments = parser.parse_args()
    data = arguments.data.absolute()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copyfile(arguments.peer, folder / "peer.pt")
        rows = [
            ours(name, name, data, folder) for name in ("edgedet-n.wheat", "lsm-yolo-tpu.wheat")
        ]
        rows.append(ours("The peer's weights in edgedet", "peer.pt", data, folder))
        missed = any(each["points_lost"] > MOST_POINTS_LOST for each in rows)
        if arguments.peer_python:
            rows.append(peers(arguments.peer_python.absolute(), read_dataset(data), folder))
    scores = {"float": ".4f", "int8": ".4f", "points_lost": ".2f", "static_faults": "d"}
    print_table(rows, {"export": "", "seconds": ".1f", **scores})
    sys.exit(missed)


if __name__ == "__main__":
    main()
