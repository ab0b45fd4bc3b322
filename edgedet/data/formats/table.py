"""CSV tables of boxes: a spreadsheet's, a labelling tool's, and GWHD's of 2020 and 2021."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterable, Mapping

from edgedet.data.cells import find_header, numbers, numbers_in, read_rows
from edgedet.data.checks import check_box, check_labelled_once, check_stated_size, is_named, plain
from edgedet.data.dataset import Dataset, Photo
from edgedet.errors import EdgedetError
from edgedet.sources.images import IMAGE_SUFFIXES, list_images, read_size

ORDER = 0

_IMAGE = ("filename", "imagename", "image", "imagepath", "photo", "file", "path", "imageid")
_CLASS = ("classname", "class", "labelname", "label", "category", "species")
_SITE = ("site", "domain", "source")
_GWHD_2020, _GWHD_2021 = ("bbox",), ("boxesstring",)
_CORNERS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_CORNER_AND_SIZE = (
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"),
    ("left", "top", "width", "height"),
    ("xmin", "ymin", "width", "height"),
    _GWHD_2020,
)
_UNCLEAR = (("x", "y", "width", "height"), ("x", "y", "w", "h"))
_EXPECTED = "the columns image, xmin, ymin, xmax and ymax, and class if there are several"
_SNIFFED_BYTES = 4096


@dataclass
class _Labels:
    size: tuple[int, int]
    site: str
    boxes: list[list[float]] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)


def read(path: Path) -> Dataset | None:
    train, validation = _tables_at(path)
    if not train and not validation:
        return None
    tables = {table: _Table(table) for table in train + validation}
    for split in (train, validation):
        check_labelled_once({table: tables[table].labels for table in split})
    names = {name.casefold(): name for table in tables.values() for name in table.class_names()}
    keys = sorted(names)
    if "" in names and len(keys) > 1:
        raise EdgedetError(f"Only some tables in {path} have a class column. Add it to them all.")
    is_gwhd = all(table.is_gwhd for table in tables.values())
    listed = {image for table in tables.values() for image in table.labels}
    unlabelled = set()
    for table in tables.values():
        rowless = [image for image in table.images if image not in listed]
        # GWHD gives an empty photo no row. Where most photos have none, or other tables share
        # the folder, a missing row more likely means that nobody labelled the photo.
        if is_gwhd and table.has_own_folder() and len(rowless) <= len(table.labels):
            table.labels.update({image: _Labels(read_size(image), "") for image in rowless})
        else:
            unlabelled.update(rowless)
    named = any(keys)
    return Dataset(
        path,
        train=[photo for table in train for photo in tables[table].photos(keys)],
        validation=[photo for table in validation for photo in tables[table].photos(keys)],
        class_names=tuple(map(names.__getitem__, keys))
        if named
        else ("wheat_head" if is_gwhd else "object",),
        named=named,
        unlabelled=len(unlabelled),
        protocol="gwhd" if is_gwhd else "",
    )


def _tables_at(path: Path) -> tuple[list[Path], list[Path]]:
    """For training, and for validation."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".csv" else [], []
    tables = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() == ".csv")
    validation = [table for table in tables if is_named(table.stem, "validation")]
    train = [table for table in tables if is_named(table.stem, "train")]
    return train or [t for t in tables if t not in validation and _holds_labels(t)], validation


def _holds_labels(table: Path) -> bool:
    """In any encoding, so that a wrong one is named. A detector's own results are no labels."""
    with table.open("rb") as file:
        start = file.read(_SNIFFED_BYTES).replace(b"\0", b"").replace(b"\r", b"\n")
    header = find_header(start.decode("ascii", "ignore"), _box_columns)
    return header is not None and "confidence" not in header[2]


def _box_columns(names: Iterable[str]) -> tuple[str, ...]:
    known = set(names)
    layouts = (*_CORNERS, *_CORNER_AND_SIZE, _GWHD_2021, *_UNCLEAR) if known & set(_IMAGE) else ()
    return next((layout for layout in layouts if known.issuperset(layout)), ())


def _first(row: Mapping[str, str], columns: Iterable[str]) -> str:
    return next((row[column] for column in columns if row.get(column)), "")


class _Table:
    def __init__(self, path: Path) -> None:
        self._path = path
        folders = (path.with_suffix(""), path.parent / "images", path.parent / "photos")
        self._folder = next((folder for folder in folders if folder.is_dir()), path.parent)
        rows = list(read_rows(path, _box_columns, _EXPECTED))
        if not rows:
            raise EdgedetError(f"{path} has a header but no rows. Save the labels again.")
        widest = max((row for _, row in rows), key=len)
        self._columns = _box_columns(widest)
        if self._columns in _UNCLEAR:
            raise EdgedetError(
                f"{path}: x and y could be a box's corner or its centre. For the top left corner, "
                "name the columns left, top, width and height; else give xmin, ymin, xmax and ymax."
            )
        self.is_gwhd = self._columns in (_GWHD_2020, _GWHD_2021)
        self._has_classes = any(_first(row, _CLASS) for _, row in rows)
        # Beside GWHD's tables lie the other splits' folders.
        recursive = self._folder != path.parent or not self.is_gwhd
        self.images = list_images(self._folder, recursive=recursive)
        self._by_stem: dict[str, list[Path]] = {}
        for image in self.images:
            self._by_stem.setdefault(plain(image.stem), []).append(image)
        self._by_name: dict[str, _Labels] = {}
        self.labels: dict[Path, _Labels] = {}
        for line, row in rows:
            self._add(row, f"{path}, line {line}")

    def class_names(self) -> list[str]:
        return sorted({name for labels in self.labels.values() for name in labels.classes})

    def has_own_folder(self) -> bool:
        tables = list(self._path.parent.glob("*.[cC][sS][vV]"))
        return self._folder == self._path.with_suffix("") or len(tables) == 1

    def photos(self, class_keys: list[str]) -> list[Photo]:
        class_ids = {key: number for number, key in enumerate(class_keys)}
        return [
            Photo.labelled(
                image,
                labels.size,
                labels.boxes,
                [class_ids[name.casefold()] for name in labels.classes],
                site=labels.site,
            )
            for image, labels in sorted(self.labels.items(), key=lambda item: item[0])
        ]

    def _add(self, row: Mapping[str, str], where: str) -> None:
        if not self._columns or not all(column in row for column in self._columns):
            raise EdgedetError(f"{where}: the row is cut short. Restore it, or remove it.")
        name = _first(row, _IMAGE)
        if name not in self._by_name:
            image = self._find_image(name, where)
            site = plain(_first(row, _SITE))
            labels = self.labels.setdefault(image, _Labels(read_size(image), site))
            self._by_name[name] = labels
            prefix = "image" if "width" in self._columns or "imagewidth" in row else ""
            stated = row.get(f"{prefix}width"), row.get(f"{prefix}height")
            check_stated_size(stated, image, labels.size, where)
        labels, class_name = self._by_name[name], plain(_first(row, _CLASS))
        for box in self._boxes([row[column] for column in self._columns], where):
            check_box(box, labels.size, where)
            if self._has_classes and not class_name:
                raise EdgedetError(f"{where}: the box has no class. Fill it in.")
            labels.boxes.append(box)
            labels.classes.append(class_name)

    def _find_image(self, name: str, where: str) -> Path:
        given = Path(name.replace("\\", "/"))
        stem = given.stem if given.suffix.lower() in IMAGE_SUFFIXES else given.name
        matches = self._by_stem.get(plain(stem), [])
        if self._folder / given in matches:
            return self._folder / given
        if len(matches) > 1:
            matches = [m for m in matches if m.parts[-len(given.parts) :] == given.parts] or matches
        if len(matches) > 1:
            raise EdgedetError(
                f"{where}: '{name}' could be {matches[0]} or {matches[1]}. Rename or remove one."
            )
        if not matches:
            raise EdgedetError(
                f"{where}: there is no image '{name}' in {self._folder}. "
                "Add it, or correct the row."
            )
        return matches[0]

    def _boxes(self, cells: list[str], where: str) -> list[list[float]]:
        if "".join(cells).lower() in ("", "[]", "no_box"):
            return []
        if self._columns == _GWHD_2021:
            parts = filter(str.strip, cells[0].split(";"))
            return [_box(numbers_in(part), part, "left top right bottom", where) for part in parts]
        if self._columns == _GWHD_2020:
            values = numbers_in(cells[0].strip("[]() ").replace(",", " "))
            box = _box(values, cells[0], "[left, top, width, height]", where)
        else:
            form = "four numbers" + " without thousands separators" * ("," in "".join(cells))
            box = _box(numbers(cells), " ".join(cells), form, where)
        if self._columns in _CORNER_AND_SIZE:
            box[2:] = box[0] + box[2], box[1] + box[3]
        return [box]


def _box(values: list[float], text: str, form: str, where: str) -> list[float]:
    if len(values) != 4:
        raise EdgedetError(f"{where}: '{text[:60]}' is not a box. Write it as {form}, in pixels.")
    return values
