"""`edgedet survey` on small and large imagery of rendered wheat, on Linux.

    .venv/bin/python benchmarks/survey.py FOLDER [INPUT...]

The imagery (3 GB) is written to FOLDER once and then reused. Each row is a new process, from its
start to the last file written. `detector_s` is what the detector alone would need for all the
pixels that hold data, given to it decoded. Exits with 1 if a row misses a target.
"""

from __future__ import annotations

import itertools
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from edgedet import Detector
from edgedet.cli.printing import print_table
from edgedet.data.rendered import render_field

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from flights import at, write_photo

MODEL = "edgedet-n.wheat"
SIDE, PIXEL_METRES = 1024, 0.0005
PHOTO_SIZE, PHOTO_STEP = (5472, 3648), (2048, 1024)
MOST_MEGABYTES, MOST_COUNT_ERROR = 1000, 0.03
FIELD, HEADS = render_field(0)

# getrusage would also count the parent's memory from before the exec.
MEASURED = """
import atexit, sys
from edgedet.cli import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def write_mosaic(path: Path, across: int) -> None:
    """A round field of `across` squared photos, as OpenDroneMap saves it: deflated, with alpha."""
    bands = np.dstack([FIELD[..., ::-1], np.full((SIDE, SIDE), 255, np.uint8)]).transpose(2, 0, 1)
    transform = Affine(PIXEL_METRES, 0, 500_000, 0, -PIXEL_METRES, 4_000_000)
    options = {"tiled": True, "blockxsize": 512, "blockysize": 512, "alpha": "yes"}
    options.update(compress="deflate", predictor=2, zlevel=1, bigtiff="yes")
    shape = across * SIDE, across * SIDE, 4
    with rasterio.open(
        path, "w", "GTiff", *shape, "EPSG:32633", transform, "uint8", **options
    ) as file:
        for row, column in itertools.product(range(across), repeat=2):
            if np.hypot(row - (across - 1) / 2, column - (across - 1) / 2) <= across / 2:
                file.write(bands, window=Window(column * SIDE, row * SIDE, SIDE, SIDE))


def write_flight(path: Path, across: int) -> None:
    """`across` squared photos of 20 MP, which overlap by 63% sideways and 72% ahead."""
    width, height = PHOTO_SIZE
    image = np.tile(FIELD, (4, 6, 1))[:height, :width]
    for row, column in itertools.product(range(across), repeat=2):
        place = at(*np.multiply((column, row), PHOTO_STEP) * PIXEL_METRES)
        above = width / 2 * PIXEL_METRES
        write_photo(path / f"{row}_{column}.jpg", image, place, RelativeAltitude=above)


INPUTS = {
    "4MP.tif": (write_mosaic, 2),
    "1GP.tif": (write_mosaic, 32),
    "4-photos": (write_flight, 2),
    "100-photos": (write_flight, 10),
}


def detector_seconds_per_pixel() -> float:
    frame = np.tile(FIELD, (4, 4, 1))
    with Detector(MODEL) as detector:
        times = [sum(vars(detector.timed(frame)[1]).values()) for _ in range(4)]
    return float(np.median(times)) / frame[..., 0].size


def run(source: Path, output: Path) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-c", MEASURED, "survey", MODEL, source, "-o", output]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return time.perf_counter() - started, int(printed.split()[-1]) * 1024 / 1e6


def measure(folder: Path, name: str) -> dict[str, object]:
    source, output = folder / name, folder / "results"
    if not source.exists():
        write, across = INPUTS[name]
        write(folder / f"partial-{name}", across)
        (folder / f"partial-{name}").rename(source)
    shutil.rmtree(output, ignore_errors=True)
    seconds, megabytes = run(source, output)
    summary = json.loads((output / "survey.json").read_text())
    pixels = summary["covered_m2"] / PIXEL_METRES**2
    searched = summary["photos"] * np.prod(PHOTO_SIZE) if source.is_dir() else pixels
    return {
        "input": name,
        "seconds": seconds,
        "detector_s": searched * detector_seconds_per_pixel(),
        "again_s": run(source, output)[0],
        "peak_mb": megabytes,
        "count": summary["count"],
        "count_error": summary["count"] / (len(HEADS) * pixels / SIDE**2) - 1,
    }


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    rows = [measure(Path(sys.argv[1]), name) for name in sys.argv[2:] or INPUTS]
    times = dict.fromkeys(("seconds", "detector_s", "again_s"), ".1f")
    print_table(rows, {"input": "", **times, "peak_mb": ".0f", "count": "d", "count_error": ".1%"})
    sys.exit(
        any(
            row["peak_mb"] >= MOST_MEGABYTES or abs(row["count_error"]) > MOST_COUNT_ERROR
            for row in rows
        )
    )
