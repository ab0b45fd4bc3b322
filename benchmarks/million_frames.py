"""A million frames through one stream must leave memory flat. Linux only.

    .venv/bin/python benchmarks/million_frames.py

The network is the shipped one at 64 px, so that this takes minutes. Exits with 1 if memory grows by
2 MB, which is two bytes a frame, after the first tenth.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
import time
from pathlib import Path

from edgedet import Detector
from edgedet.bundle import write_bundle
from edgedet.data.rendered import render_field
from edgedet.export.exporter import export
from edgedet.locate import locate

FRAMES, MOST_GROWTH_MB = 1_000_000, 2


def resident_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def main() -> None:
    field = render_field(0)[0]
    frames = itertools.cycle([field[n : n + 128, n : n + 128] for n in range(0, 896, 16)])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "small.edgedet")
        write_bundle(path, export(locate("edgedet-n.wheat"), size=(64, 64), precision="fp32"))
        detector = Detector(path, threads=1)
    results, sizes, objects = detector.stream(frames), [], 0
    started = time.perf_counter()
    for _ in range(10):
        objects += sum(map(len, itertools.islice(results, FRAMES // 10)))
        sizes.append(resident_megabytes())
    growth, seconds = max(sizes) - sizes[0], time.perf_counter() - started
    print(
        f"{FRAMES:,} frames and {objects:,} objects in {seconds:.0f} s; {growth:.2f} MB of growth."
    )
    sys.exit(growth > MOST_GROWTH_MB or not objects)


if __name__ == "__main__":
    main()
