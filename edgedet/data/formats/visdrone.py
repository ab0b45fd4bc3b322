"""VisDrone-DET: a folder for each split, with images/ and a text file for each in annotations/."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from edgedet.boxes import share_inside
from edgedet.data.cells import filled_lines, numbers_in
from edgedet.data.checks import is_named
from edgedet.data.dataset import Dataset, Photo
from edgedet.errors import EdgedetError
from edgedet.sources.images import list_images, read_size

ORDER = 1

CLASSES = "pedestrian people bicycle car van truck tricycle awning-tricycle bus motor"
_IGNORED_REGION, _OTHERS = 0, 11


def read(path: Path) -> Dataset | None:
    if _label_files(path):
        train, validation = [path], []
    elif path.is_dir():
        splits = [folder for folder in sorted(path.glob("[!.]*")) if _label_files(folder)]
        validation = [folder for folder in splits if is_named(folder.name, "validation")]
        train = [f for f in splits if f not in validation and not is_named(f.name, "test")]
    else:
        return None
    if not train and not validation:
        return None
    photos = {folder: _read_split(folder) for folder in train + validation}
    return Dataset(
        path,
        train=[photo for folder in train for photo in photos[folder]],
        validation=[photo for folder in validation for photo in photos[folder]],
        class_names=tuple(CLASSES.split()),
        named=True,
        unlabelled=sum(len(list_images(f / "images")) - len(photos[f]) for f in photos),
        protocol="visdrone",
    )


def _label_files(folder: Path) -> list[Path]:
    return sorted((folder / "annotations").glob("[!.]*.[tT][xX][tT]"))


def _read_split(folder: Path) -> list[Photo]:
    images = {image.stem: image for image in list_images(folder / "images")}
    photos = []
    for file in _label_files(folder):
        if file.stem not in images:
            raise EdgedetError(
                f"{file} has no image in {folder / 'images'}. Add the image, or remove the labels."
            )
        photos.append(_read_photo(images[file.stem], file))
    return photos


def _read_photo(image: Path, file: Path) -> Photo:
    rows = [_parse_line(line, where) for line, where in filled_lines(file)]
    table = np.array(rows).reshape(-1, 6)
    xyxy = np.hstack([table[:, :2], table[:, :2] + table[:, 2:4]])
    counts, category = table[:, 4] != 0, table[:, 5].astype(int)
    regions = xyxy[category == _IGNORED_REGION]
    known = (category != _IGNORED_REGION) & (category != _OTHERS)
    known &= share_inside(xyxy, regions) < 0.5
    # A score of 0 marks an object to be neither found nor missed, as a COCO crowd is.
    return Photo.labelled(
        image,
        read_size(image),
        xyxy[known & counts].tolist(),
        (category[known & counts] - 1).tolist(),
        ignored=regions,
        crowds=xyxy[known & ~counts],
        crowd_class_id=category[known & ~counts] - 1,
    )


def _parse_line(line: str, where: str) -> list[float]:
    row = numbers_in(line)
    if len(row) != 8 or not all(map(float.is_integer, row)) or min(row[2:4]) < 0:
        raise EdgedetError(
            f"{where}: '{line.strip()[:60]}' is not a VisDrone label. Write left, top, width, "
            "height, score, category, truncation and occlusion as whole numbers, with commas "
            "between them."
        )
    if row[5] not in range(_OTHERS + 1):
        raise EdgedetError(
            f"{where}: there is no category {row[5]:g}. Give one from 0 to {_OTHERS}."
        )
    return row[:6]
