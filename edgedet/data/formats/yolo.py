"""YOLO folders: a text file of normalised boxes for each image, described by data.yaml."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable

import yaml

from edgedet.data.cells import filled_lines, numbers_in
from edgedet.data.checks import plain
from edgedet.data.dataset import Dataset, Photo
from edgedet.errors import EdgedetError
from edgedet.files import read_text
from edgedet.sources.images import list_images, read_size

ORDER = 9  # last, since a text file beside a photo may be anything

_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml")
_NAME_LISTS = ("classes.txt", "labels/classes.txt", "obj.names")
_VALIDATION_FOLDERS = {"val", "valid", "validation"}
_MOST_CLASSES = 1000
# Labelling tools let a box run a little past the edge.
_LOWEST, _HIGHEST = -0.1, 1.1


def read(path: Path) -> Dataset | None:
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        return None
    root = path if path.is_dir() else path.parent
    source = path if path.is_file() else _first_file(root, _DESCRIPTIONS)
    description = _read_description(source) if source else {}
    validation: list[Path]
    paired = description.get("photos")  # as `edgedet predict` writes it
    if isinstance(paired, dict):
        images = (root / _path_in(source, image) for image in paired.values())
        label_files = {image: _first_file(root, [file]) for file, image in zip(paired, images)}
        train, validation = list(label_files), []
    else:
        if source and (description.get("train") or description.get("val")):
            train, validation = (_listed(source, description, split) for split in ("train", "val"))
        else:
            train, validation = _split_by_folder(root)
        label_files = {image: _label_file(image) for image in train + validation}
    labelled = {image: file for image, file in label_files.items() if file}
    if not labelled:
        if source:
            raise EdgedetError(
                f"None of the {len(label_files)} images that {source} describes has a label file. "
                "Put a .txt for each image in labels/, beside images/."
            )
        return None
    if not paired:
        _check_for_orphans(labelled)
    names = _class_names(root, source, description)
    photos = {image: _read_photo(image, file, names) for image, file in labelled.items()}
    count = 1 + max(int(photo.class_id.max(initial=0)) for photo in photos.values())
    return Dataset(
        path,
        train=[photos[image] for image in train if image in photos],
        validation=[photos[image] for image in validation if image in photos],
        class_names=names or tuple(f"class_{index}" for index in range(count)),
        named=bool(names),
        unlabelled=len(label_files) - len(labelled),
    )


def _first_file(root: Path, names: Iterable[str]) -> Path | None:
    return next((root / name for name in names if (root / name).is_file()), None)


def _read_description(source: Path) -> dict[str, Any]:
    try:
        # The base loader keeps a class called "no" or "007" as text.
        description = yaml.load(read_text(source), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise EdgedetError(f"{source} is not valid YAML. Correct this: {error}") from error
    if not isinstance(description, dict):
        raise EdgedetError(f"{source} is empty or damaged. It needs train, val and names entries.")
    return description


def _class_names(root: Path, source: Path | None, description: dict[str, Any]) -> tuple[str, ...]:
    names = description.get("names")
    if not names:
        source = _first_file(root, _NAME_LISTS)
        lines = read_text(source).rstrip(" \t\n,;").strip().splitlines() if source else []
        names = [line.rstrip(" \t,;") for line in lines]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise EdgedetError(f"{source}: list one name for each class, numbered from 0 with no gap.")
    if len({plain(name).casefold() for name in names}) < len(names):
        raise EdgedetError(f"{source} gives two classes one name. Rename or merge them.")
    return tuple(map(plain, names))


def _listed(source: Path, description: dict[str, Any], split: str) -> list[Path]:
    """A split's images. `path` is often another machine's, and Roboflow adds a stray `../`."""
    entries = description.get(split) or []
    root = source.parent / _path_in(source, description.get("path", ""))
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if entry in ("null", "~"):
            continue
        entry = _path_in(source, entry)
        places = (root / entry, source.parent / entry.replace("../", "", 1), source.parent / entry)
        place = next((place for place in places if place.exists()), None)
        if place is None:
            raise EdgedetError(f"{source}: '{split}' is {entry}, which is missing. Correct it.")
        if place.is_dir():
            images += list_images(place)
        else:
            lines = filter(None, map(str.strip, read_text(place).splitlines()))
            images += [place.parent / line.replace("\\", "/") for line in lines]
    return images


def _path_in(source: Path | None, entry: object) -> str:
    if not isinstance(entry, str) or "\0" in entry:
        raise EdgedetError(f"{source} has something else where a path should be. Correct it.")
    return entry.replace("\\", "/")


def _split_by_folder(root: Path) -> tuple[list[Path], list[Path]]:
    train: list[Path] = []
    validation: list[Path] = []
    for image in list_images(root):
        folders = {part.lower() for part in image.relative_to(root).parts[:-1]}
        if "test" not in folders:
            (validation if folders & _VALIDATION_FOLDERS else train).append(image)
    return train, validation


def _label_file(image: Path) -> Path | None:
    parts = image.absolute().parent.parts
    folders = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts)))
        if parts[index].lower() == "images"
    ][:1]
    files = (
        folder / f"{image.stem}{suffix}"
        for folder in [*folders, image.parent]
        for suffix in (".txt", ".TXT")
    )
    return next((file for file in files if file.is_file()), None)


def _check_for_orphans(labelled: dict[Path, Path]) -> None:
    """Labels whose photo is gone would otherwise be lost in silence."""
    for folder, photo_folder in {
        file.parent: image.parent for image, file in labelled.items()
    }.items():
        if "labels" not in folder.parts or folder == photo_folder:
            continue  # beside the photos, a text file may be anything
        stems = {image.stem for image in list_images(photo_folder)} | {"classes"}
        orphans = sorted(file for file in folder.glob("[!.]*.txt") if file.stem not in stems)
        if orphans:
            raise EdgedetError(
                f"{orphans[0]} has no image in {photo_folder} ({len(orphans)} such label files). "
                "Add the images, or remove those label files."
            )


def _read_photo(image: Path, label_file: Path, names: tuple[str, ...]) -> Photo:
    width, height = read_size(image)
    boxes, class_ids = [], []
    for line, where in filled_lines(label_file):
        class_id, xs, ys = _parse_line(line, names, where)
        boxes.append([min(xs) * width, min(ys) * height, max(xs) * width, max(ys) * height])
        class_ids.append(class_id)
    return Photo.labelled(image, (width, height), boxes, class_ids)


def _parse_line(
    line: str, names: tuple[str, ...], where: str
) -> tuple[int, list[float], list[float]]:
    """The class and the outline's coordinates, from a box or a segmentation polygon."""
    class_id, *values = numbers_in(line) or [0.0]
    if len(values) < 4 or len(values) % 2:
        raise EdgedetError(
            f"{where}: '{line.strip()[:60]}' is not a label. Write a class number, then centre x, "
            "centre y, width and height, with spaces between them."
        )
    known = len(names) or _MOST_CLASSES
    if not class_id.is_integer() or not 0 <= class_id < known:
        raise EdgedetError(
            f"{where}: there is no class {class_id:g}; they run from 0 to {known - 1}. "
            "Correct the line, or add the class to the names in data.yaml."
        )
    if min(values) < _LOWEST or max(values) > _HIGHEST or min(values[2:4]) < 0:
        raise EdgedetError(
            f"{where}: values must lie from 0 to 1. If they are pixels, divide them by the "
            "image's width and height."
        )
    if len(values) > 4:
        return int(class_id), values[::2], values[1::2]
    x, y, width, height = values
    return int(class_id), [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
