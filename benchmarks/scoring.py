"""Our whole evaluation against pycocotools' average precision, on 500 dense images.

    .venv/bin/python benchmarks/scoring.py

Exits with 1 unless the two agree to 1e-6 and ours is 10 times faster.
"""

from __future__ import annotations

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from edgedet import Detections
from edgedet.cli.printing import print_table
from edgedet.data.dataset import Photo
from edgedet.metrics.report import full_report
from edgedet.metrics.scores import COCO_SIZES

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from coco_reference import coco_evaluation, precisions_of

IMAGES, OBJECTS, DETECTIONS = 500, 100, 300


def scenes(classes: int) -> tuple[list[Photo], list[Detections]]:
    random, photos, results = np.random.default_rng(0), [], []
    for _ in range(IMAGES):
        corners = random.uniform(0, 900, (OBJECTS, 2))
        xyxy = np.hstack([corners, corners + random.uniform(15, 120, (OBJECTS, 2))])
        class_id = random.integers(0, classes, OBJECTS)
        photos.append(Photo.labelled(Path("rendered"), (1024, 1024), xyxy, class_id))
        copied = random.integers(0, OBJECTS, DETECTIONS)
        boxes = xyxy[copied] + random.uniform(-7, 7, (DETECTIONS, 4))
        confidence = np.sort(random.random(DETECTIONS))[::-1]
        results.append(
            Detections(boxes, confidence, class_id[copied], tuple(map(str, range(classes))))
        )
    return photos, results


def compare(classes: int) -> dict[str, float]:
    """Building pycocotools' index is not timed."""
    photos, results = scenes(classes)
    with redirect_stdout(sys.stderr):
        evaluation = coco_evaluation(photos, results, [[0, 1e10], *COCO_SIZES.values()])
        started = time.perf_counter()
        expected = precisions_of(evaluation).mean((0, 1, 2))
    between = time.perf_counter()
    report = full_report(photos, results, 0.5)
    ours, theirs = time.perf_counter() - between, between - started
    actual = [row["map50_95"] for row in (report, *report["by_size"].values())]
    difference = float(np.abs(expected - actual).max())
    return {
        "classes": classes,
        "ours_s": ours,
        "pycocotools_s": theirs,
        "times": theirs / ours,
        "difference": difference,
    }


if __name__ == "__main__":
    rows = [compare(classes) for classes in (1, 10)]
    print_table(
        rows,
        {
            "classes": "d",
            "ours_s": ".2f",
            "pycocotools_s": ".2f",
            "times": ".1f",
            "difference": ".1e",
        },
    )
    sys.exit(any(row["times"] < 10 or row["difference"] > 1e-6 for row in rows))
