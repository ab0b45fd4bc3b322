"""Label formats. Each module's `read` returns None for a path that is not in its format."""

from __future__ import annotations

from pathlib import Path

from edgedet.data.dataset import Dataset
from edgedet.data.formats import coco, gwhd, visdrone, yolo
from edgedet.errors import EdgedetError

_READERS = (gwhd.read, visdrone.read, coco.read, yolo.read)


def find_dataset(path: Path) -> Dataset | None:
    """The labelled photos at `path`, or None when it holds no labels."""
    if not path.exists():
        raise EdgedetError(f"{path} does not exist. Give the folder that holds photos and labels.")
    return next(filter(None, (read(path) for read in _READERS)), None)


def read_dataset(path: Path) -> Dataset:
    dataset = find_dataset(path)
    if dataset is None:
        raise EdgedetError(
            f"{path} holds no labels. Give a GWHD folder (train.csv beside train/), a VisDrone "
            "folder, a COCO .json, or a YOLO folder (images/ and labels/, with data.yaml)."
        )
    return dataset
