"""edgedet-n against YOLO11n, trained for equal time on rendered scenes that are nothing like wheat.

    .venv/bin/python benchmarks/equal_training.py --time 5m

Ten classes of shape, from 10 to 200 px. Exits with 1 unless edgedet-n has the higher AP50-95.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

from edgedet.boxes import intersections
from edgedet.cli.printing import print_table
from edgedet.data.formats import read_dataset
from edgedet.metrics.evaluate import evaluate
from edgedet.train.budget import Budget
from edgedet.train.request import Request
from edgedet.train.trainer import train

SIDE, SMALLEST, LARGEST = 512, 10, 200
SCENES = {"train": 400, "val": 40, "test": 100}
# The distance of each corner from the centre.
SHAPES = {
    "triangle": [1] * 3,
    "square": [1] * 4,
    "disc": [1] * 24,
    "star": [1, 0.45] * 5,
    "cross": [1, 1, 0.35] * 4,
}
CLASSES = [f"{fill} {shape}" for shape in SHAPES for fill in ("solid", "hollow")]


def render(random: np.random.Generator) -> tuple[np.ndarray, str]:
    """A scene and its YOLO labels."""
    ground = random.integers(20, 130, (*random.integers(3, 40, 2), 3), np.uint8)
    image = cv2.resize(ground, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    for start, end in random.integers(0, SIDE, (25, 2, 2)).tolist():
        cv2.line(image, start, end, random.integers(0, 200, 3).tolist(), 1, cv2.LINE_AA)
    boxes, lines = np.empty((0, 4)), []
    for side in np.sort(np.exp(random.uniform(*np.log([SMALLEST, LARGEST]), 24)))[::-1]:
        class_id = random.integers(len(CLASSES))
        reach = np.array(list(SHAPES.values())[class_id // 2]) * side / 2
        angles = random.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, len(reach), False)
        centre = random.uniform(side / 2, SIDE - side / 2, 2)
        points = centre + reach[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
        box = np.hstack([points.min(0), points.max(0)])
        if intersections(boxes, box[None]).any():
            continue
        boxes = np.vstack([boxes, box])
        outlines = [points, centre + 0.55 * (points - centre)][: 1 + class_id % 2]
        sixteenths = [(16 * (outline - 0.5)).round().astype(np.int32) for outline in outlines]
        cv2.fillPoly(image, sixteenths, random.integers(110, 256, 3).tolist(), cv2.LINE_AA, 4)
        row = np.hstack([(box[:2] + box[2:]) / 2, box[2:] - box[:2]]) / SIDE
        lines.append(" ".join(map(str, [class_id, *row])))
    return cv2.add(image, random.integers(0, 20, image.shape, np.uint8)), "\n".join(lines)


def write_scenes(folder: Path) -> None:
    """The test scenes are a dataset of their own, which chooses no checkpoint."""
    random = np.random.default_rng(0)
    for split, count in SCENES.items():
        root = folder / ("judged" if split == "test" else "learnt")
        place = root / ("scenes" if split == "test" else split)
        place.mkdir(parents=True)
        (root / "classes.txt").write_text("\n".join(CLASSES))
        for number in range(count):
            image, labels = render(random)
            cv2.imwrite(str(place / f"{number}.jpg"), image)
            (place / f"{number}.txt").write_text(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="5m", help="for each model")
    parser.add_argument("--set", action="append", default=[], help="for edgedet-n, as in train")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_scenes(folder)
        for name, changes in (("edgedet-n", arguments.set), ("yolo11n", [])):
            request = Request(name, (SIDE, SIDE), changes=changes)
            budget = Budget.parse(arguments.time, None)
            best = train(request, folder / "learnt", folder / name, budget=budget)
            scores = evaluate(str(folder / name), read_dataset(folder / "judged"))
            by_size = {size: each["map50_95"] for size, each in scores["by_size"].items()}
            rows.append({**scores, **by_size, "model": name, "epochs": best["epoch"]})
    columns = dict.fromkeys(("map50", "map50_95", *by_size), ".3f")
    print_table(rows, {"model": "", "epochs": ".0f", **columns})
    sys.exit(rows[0]["map50_95"] <= rows[1]["map50_95"])


if __name__ == "__main__":
    main()
