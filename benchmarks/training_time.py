"""Training from scratch, for a twentieth of the time that the peer's weights took.

    .venv/bin/python benchmarks/training_time.py --data GWHD_FOLDER --peer yolo11n-wheat.pt

The time is the whole command's. Exits with 1 unless we reach the peer's AP50 within it.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from edgedet.data.formats import read_dataset
from edgedet.metrics.evaluate import evaluate

TIMES_SOONER = 20
# Starting Python, and the last validation, fall outside a run's budget.
SPARE_SECONDS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a dataset with splits")
    parser.add_argument("--peer", type=Path, required=True, help="an Ultralytics .pt")
    parser.add_argument("--peer-minutes", type=float, default=45, help="how long that trained")
    arguments = parser.parse_args()
    allowed, dataset = 60 * arguments.peer_minutes / TIMES_SOONER, read_dataset(arguments.data)
    with tempfile.TemporaryDirectory() as run:
        options = ["--data", arguments.data, "--time", f"{allowed - SPARE_SECONDS}s", "-o", run]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "edgedet", "train", "edgedet-n", *options], check=True
        )
        seconds = time.perf_counter() - started
        ours, theirs = (evaluate(str(model), dataset)["map50"] for model in (run, arguments.peer))
    print(f"AP50 {ours:.3f} in {seconds:.0f} s; the target is {theirs:.3f} in {allowed:.0f} s.")
    sys.exit(ours < theirs or seconds > allowed)


if __name__ == "__main__":
    main()
