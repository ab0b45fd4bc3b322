"""`edgedet predict` against `yolo predict` on a folder of JPEGs, from the command to its exit.

    .venv/bin/python benchmarks/folder.py --data GWHD_FOLDER --peer yolo11n-wheat.pt

The peer runs its fastest export, OpenVINO INT8. Exits with 1 under 6 times its speed.
"""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from contenders import PEER_ENVIRONMENT
from peer_exports import peer_forms, peer_parser

from edgedet.cli.printing import print_table
from edgedet.data.formats import read_dataset

TARGET = 6
MODEL = "edgedet-n.wheat"
BIN = Path(sys.executable).parent


def commands(peer: str, photos: Path, output: Path) -> dict[str, tuple[list[object], list[object]]]:
    """Ours and the peer's, for each thing that a user may want."""
    ours = [BIN / "edgedet", "predict", MODEL, photos]
    yolo = [BIN / "yolo", "detect", "predict", f"model={peer}", f"source={photos}", "device=cpu"]
    yolo.append(f"project={output}")
    return {
        "counts": (ours, [*yolo, "save=False"]),
        "labels": ([*ours, "-o", output, "--no-draw"], [*yolo, "save=False", "save_txt=True"]),
        "labels and drawings": ([*ours, "-o", output], [*yolo, "save_txt=True"]),
    }


def seconds_for(command: list[object], output: Path) -> float:
    shutil.rmtree(output, ignore_errors=True)
    environment = {**os.environ, **PEER_ENVIRONMENT}
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=environment)
    return time.perf_counter() - started


def main() -> None:
    parser = peer_parser(__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[10, 500], help="folder sizes")
    parser.add_argument("--counts-only", action="store_true", help="skip the runs that write")
    arguments = parser.parse_args()
    dataset = read_dataset(arguments.data)
    peer = peer_forms(arguments.peer, dataset, arguments.work)[-1].model

    rows = []
    for count in arguments.images:
        with tempfile.TemporaryDirectory() as scratch:
            photos, output = Path(scratch, "photos"), Path(scratch, "out")
            photos.mkdir()
            for number, photo in zip(range(count), itertools.cycle(dataset.train)):
                shutil.copyfile(photo.path, photos / f"{number}.jpg")
            jobs = list(commands(peer, photos, output).items())
            for job, pair in jobs[:1] if arguments.counts_only else jobs:
                rounds = range(arguments.rounds)
                timings = [[seconds_for(command, output) for command in pair] for _ in rounds]
                ours, theirs = np.median(timings, 0)
                figures = {"edgedet_s": ours, "peer_s": theirs, "lead": theirs / ours}
                rows.append({"images": count, "output": job, **figures})
    formats = {"edgedet_s": ".2f", "peer_s": ".2f", "lead": ".1f"}
    print_table(rows, {"images": "d", "output": "", **formats})
    sys.exit(not all(row["lead"] >= TARGET for row in rows))


if __name__ == "__main__":
    main()
