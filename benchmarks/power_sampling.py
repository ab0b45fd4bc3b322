"""What sampling power costs in FPS, with the tests' stand-in for tegrastats, on Linux.

    .venv/bin/python benchmarks/power_sampling.py

Short turns with and without the meter alternate. Exits with 1 if it costs 1% or more.
"""

from __future__ import annotations

import itertools
import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from edgedet import Detector
from edgedet.bench.power import MeterChoice, open_meter
from edgedet.bench.timing import take_turn
from edgedet.data.rendered import render_field

PAIRS, TURN_SECONDS = 40, 0.8


def main() -> None:
    detector, frames = Detector("edgedet-n.wheat"), itertools.repeat(render_field(0)[0])

    def fps(metered: bool) -> float:
        with open_meter(MeterChoice("tegrastats"), ["cpu"]) if metered else nullcontext() as meter:
            if isinstance(meter, str):
                sys.exit(meter)
            return take_turn(detector, frames, TURN_SECONDS, 0.2, None).fps

    with tempfile.TemporaryDirectory() as folder:
        script, program = (
            Path(__file__).parent.parent / "tests/standins/tegrastats.py",
            Path(folder, "tegrastats"),
        )
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "{script.absolute()}" "$@"\n')
        program.chmod(0o755)
        path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        os.environ.update(PATH=path, FAKE_TEGRASTATS="steady", FAKE_PIDS=f"{folder}/pids")
        costs = np.array([1 - fps(True) / fps(False) for _ in range(PAIRS)])
    medians = np.median(np.random.default_rng(0).choice(costs, (1000, PAIRS)), 1)
    low, high = np.percentile(medians, [2.5, 97.5])
    print(
        f"Sampling costs {np.median(costs):.2%} of the FPS (95% interval {low:.2%} to {high:.2%})."
    )
    sys.exit(bool(np.median(costs) >= 0.01))


if __name__ == "__main__":
    main()
