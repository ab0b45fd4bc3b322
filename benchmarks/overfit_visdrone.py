"""Shows that full-size LCW-YOLO learns, by overfitting a few VisDrone photos from scratch.

    .venv/bin/python benchmarks/overfit_visdrone.py VISDRONE_SPLIT_FOLDER

It is scored on the photos that it learnt, so this says nothing of its accuracy. Exits with 1
unless AP50 reaches 0.8.
"""

from __future__ import annotations

import logging
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from edgedet.data.formats import read_dataset
from edgedet.train.budget import Budget
from edgedet.train.request import Request
from edgedet.train.trainer import train

PHOTOS, STEPS = 4, 400
# Small and unaugmented, so that a CPU can do it in minutes.
CHANGES = (
    "size=384 batch_size=1 smallest_zoom=1 largest_zoom=1 stretch=0 flips=mirror colour_change=0"
)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    photos = read_dataset(Path(sys.argv[1])).scored
    photos.sort(key=lambda photo: -np.percentile(photo.area, 10) / photo.size[0] ** 2)
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        for split in (data / "train", data / "val"):
            for photo in photos[:PHOTOS]:
                labels = photo.path.parent.with_name("annotations") / f"{photo.path.stem}.txt"
                for file in (photo.path, labels):
                    (split / file.parent.name).mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, split / file.parent.name)
        request = Request("lcw-yolo", changes=[*CHANGES.split(), "learning_rate=0.002"])
        best = train(request, data, Path(scratch, "run"), budget=Budget(None, STEPS // PHOTOS))
    print(
        f"AP50 {best['map50']:.3f}, AP50-95 {best['map50_95']:.3f} after {best['seconds']:.0f} s."
    )
    sys.exit(best["map50"] < 0.8)


if __name__ == "__main__":
    main()
