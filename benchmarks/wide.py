"""Every command and call, on small and large inputs. Linux only.

    .venv/bin/python benchmarks/wide.py --data GWHD_FOLDER [models frames folders labels commands]

Exits with 1 if ten times the input costs over 15 times the time or 10 times the memory.
"""

from __future__ import annotations

import argparse
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgedet import Detector, zoo
from edgedet.cli.printing import print_table
from edgedet.data.formats import read_dataset
from edgedet.data.rendered import render_field
from edgedet.sources.images import read_image

MODEL = "edgedet-n.wheat"
MOST_TIME, MOST_MEMORY = 15, 10
CROWD = 5000
Row = dict[str, Any]
# A child of this process would start out with this process's peak.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def call(name: str, work: Callable[[], Any]) -> Row:
    """The median of a second's calls, after one to warm up."""
    found, times = work(), []
    while sum(times) < 1 or len(times) < 3:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return {"what": name, "ms": 1000 * statistics.median(times), "objects": len(found)}


def command(name: str, *arguments: object) -> Row:
    words = [sys.executable, "-c", MEASURE, sys.executable, "-m", "edgedet", *map(str, arguments)]
    seconds, megabytes = map(float, subprocess.check_output(words).split())
    return {"what": name, "ms": 1000 * seconds, "peak_mb": megabytes}


def models(data: Path, scratch: Path) -> Iterator[Row]:
    frame, bundles = render_field(0)[0], {name: name for name in zoo.shipped_weights()}
    for target, precision in (("cpu", "fp32"), ("orin-nano", "fp16"), ("coral", "int8")):
        path = bundles[f"{MODEL} for {target}"] = scratch / f"{target}.edgedet"
        options = ["--target", target, "--precision", precision, "-o", path]
        yield command(f"export for {target}", "export", MODEL, *options)
    for name, path in bundles.items():
        with Detector(path, device="cpu") as detector:
            form = f"{detector.backend} {detector.precision}"
            yield call(f"{name}, {form}", lambda detector=detector: detector(frame))


def frames(data: Path, scratch: Path) -> Iterator[Row]:
    field, detector = render_field(0)[0], Detector(MODEL)
    cases = {
        "a 320 px frame": field[:320, :320].copy(),
        "an empty 1024 px frame": np.full_like(field, 70),
        "a 1024 px frame": field,
        "a 4K frame": np.tile(field, (3, 4, 1))[:2160, :3840],
        "a 45 MP frame": np.tile(field, (6, 8, 1))[:5464],
        "a 130 MP frame": np.tile(field, (11, 11, 1)),
    }
    densest = read_image(max(read_dataset(data).scored, key=lambda photo: len(photo.xyxy)).path)
    across = math.ceil(math.sqrt(CROWD / len(detector(densest))))
    cases["a crowded frame"] = np.tile(densest, (across, across, 1))
    for name, frame in cases.items():
        yield call(name, lambda frame=frame: detector(frame))
    cv2.imwrite(str(scratch / "large.jpg"), cases["a 45 MP frame"])
    yield call("a 45 MP JPEG", lambda: detector(scratch / "large.jpg"))
    yield command("predict, that JPEG", "predict", MODEL, scratch / "large.jpg", "--json")


def labelled(folder: Path, count: int) -> Path:
    """Links to one 320 px photo, with 40 boxes each."""
    folder.mkdir()
    cv2.imwrite(str(folder / "0.jpg"), render_field(0, (320, 320))[0])
    for number in range(1, count):
        os.link(folder / "0.jpg", folder / f"{number}.jpg")
    rows = (f"{n}.jpg,{7 * k},{k},{7 * k + 30},{k + 50}\n" for n in range(count) for k in range(40))
    (folder / "labels.csv").write_text("image,xmin,ymin,xmax,ymax\n" + "".join(rows))
    return folder


def folders(data: Path, scratch: Path) -> Iterator[Row]:
    for count in (10, 1000, 10_000):
        folder = labelled(scratch / str(count), count)
        row = command(f"predict, {count:,} small photos", "predict", MODEL, folder, "--json")
        yield {**row, "tenfold": count == 10_000}


def labels(data: Path, scratch: Path) -> Iterator[Row]:
    for count in (500, 5000):
        folder = labelled(scratch / f"labels{count}", count)
        row = command(f"eval, {count:,} small photos", "eval", MODEL, "--data", folder)
        yield {**row, "tenfold": count == 5000}


def commands(data: Path, scratch: Path) -> Iterator[Row]:
    cv2.imwrite(str(scratch / "a.jpg"), render_field(0)[0])
    yield command("--help", "--help")
    yield command("models", "models")
    yield command("doctor", "doctor")
    yield command("predict, one photo", "predict", MODEL, scratch / "a.jpg", "--json")
    yield command("eval, the dataset", "eval", MODEL, "--data", data)
    yield command(
        "export, gated on it", "export", MODEL, "--data", data, "-o", scratch / "a.edgedet"
    )
    yield command("explain", "explain", MODEL, scratch / "a.jpg", "-o", scratch / "heat.png")
    options = ["--data", data, "--time", "0.01s", "-o", scratch / "run"]
    yield command("train, one step and validation", "train", "edgedet-n", *options)


def main() -> None:
    groups = {group.__name__: group for group in (models, frames, folders, labels, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a one-class dataset with splits")
    parser.add_argument("groups", nargs="*", default=list(groups))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            row for name in arguments.groups for row in groups[name](arguments.data, Path(scratch))
        ]
    print_table(rows, {"what": "", "ms": ",.1f", "objects": ",", "peak_mb": ".0f"})
    sys.exit(
        any(
            large["ms"] > MOST_TIME * small["ms"]
            or large["peak_mb"] > MOST_MEMORY * small["peak_mb"]
            for small, large in itertools.pairwise(rows)
            if large.get("tenfold")
        )
    )


if __name__ == "__main__":
    main()
