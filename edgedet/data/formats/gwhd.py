"""Global Wheat Head Detection CSVs: a row a box (2020) or a row an image (2021)."""

from __future__ import annotations

import csv
import io
import math
from pathlib import Path
from typing import Iterator

from edgedet.data.dataset import Dataset, Photo
from edgedet.data.formats.checks import check_box, check_stated_size, is_named
from edgedet.errors import EdgedetError
from edgedet.files import read_text
from edgedet.sources.images import IMAGE_SUFFIXES, list_images, read_size

_LAYOUTS = (("image_id", "bbox"), ("image_name", "boxesstring"))
_SITE_COLUMNS = ("site", "domain", "source")
_HEADER_SEARCH_LINES = 10
_EXPECTED = "the columns image_id and bbox, or image_name and BoxesString"


def read(path: Path) -> Dataset | None:
    if path.is_dir():
        tables = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() == ".csv")
        validation = [table for table in tables if is_named(table.stem, "validation")]
        train = [table for table in tables if is_named(table.stem, "train")]
        if not train:
            train = [table for table in tables if table not in validation and _has_header(table)]
    else:
        train, validation = [path] if path.suffix.lower() == ".csv" else [], []
    if not train and not validation:
        return None

    photos = {table: _read_table(table) for table in train + validation}
    listed = {photo.path for table in photos for photo in photos[table]}
    folders = {table: _image_folder(table) for table in photos}
    unlabelled = set()
    for table, folder in folders.items():
        rowless = [image for image in _images(table, folder) if image not in listed]
        # GWHD gives an empty photo no row. Where most photos have none, or other tables share
        # the folder, a missing row more likely means that nobody labelled the photo.
        if _is_own_folder(table, folder) and len(rowless) <= len(photos[table]):
            photos[table] += [Photo.labelled(image, read_size(image), [], []) for image in rowless]
        else:
            unlabelled.update(rowless)
    return Dataset(
        path,
        train=[photo for table in train for photo in photos[table]],
        validation=[photo for table in validation for photo in photos[table]],
        class_names=("wheat_head",),
        named=False,
        unlabelled=len(unlabelled),
        protocol="gwhd",
    )


def _has_header(table: Path) -> bool:
    """Whether a table of any name and encoding is worth reading as labels."""
    with table.open("rb") as file:
        start = file.read(4096).replace(b"\0", b"").lower()
    return any(all(name.encode() in start for name in layout) for layout in _LAYOUTS)


def _image_folder(table: Path) -> Path:
    candidates = (table.with_suffix(""), table.parent / "images")
    return next((folder for folder in candidates if folder.is_dir()), table.parent)


def _is_own_folder(table: Path, folder: Path) -> bool:
    return folder == table.with_suffix("") or len(list(table.parent.glob("*.[cC][sS][vV]"))) == 1


def _images(table: Path, folder: Path) -> list[Path]:
    return list_images(folder, recursive=folder != table.parent)


def _read_table(table: Path) -> list[Photo]:
    folder = _image_folder(table)
    by_stem: dict[str, list[Path]] = {}
    for image in _images(table, folder):
        by_stem.setdefault(image.stem, []).append(image)
    boxes: dict[Path, list[list[float]]] = {}
    sizes: dict[Path, tuple[int, int]] = {}
    images: dict[str, Path] = {}
    sites: dict[Path, str] = {}
    for line, row in _rows(table):
        where = f"{table}, line {line}"
        name = row.get("image_id") or row.get("image_name", "")
        if name not in images:
            image = images[name] = _find_image(name, by_stem, folder, where)
            sizes[image] = read_size(image)
            sites[image] = next((row[key] for key in _SITE_COLUMNS if row.get(key)), "")
            check_stated_size((row.get("width"), row.get("height")), image, sizes[image], where)
        image = images[name]
        boxes.setdefault(image, []).extend(_row_boxes(row, sizes[image], where))
    if not boxes:
        raise EdgedetError(f"{table} has a header but no rows. Save the labels again.")
    return [
        Photo.labelled(
            image, sizes[image], boxes[image], [0] * len(boxes[image]), site=sites[image]
        )
        for image in sorted(boxes)
    ]


def _rows(table: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(table)
    header_line, delimiter, header = _find_header(table, text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num <= header_line or not any(cells):
                continue
            if [cell.lower() for cell in cells] != header:  # tables joined end to end
                yield reader.line_num, dict(zip(header, cells))
    except csv.Error as error:
        raise EdgedetError(
            f"{table}, line {reader.line_num}: {error}. Save the file again as CSV."
        ) from error


def _find_header(table: Path, text: str) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and names. Spreadsheets may put a title above it."""
    lines = text.split("\n", _HEADER_SEARCH_LINES)[:_HEADER_SEARCH_LINES]
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            names = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if any(set(layout) <= set(names) for layout in _LAYOUTS):
                return number, delimiter, names
    cause = "has no header that edgedet knows" if text.strip() else "is empty"
    raise EdgedetError(f"{table} {cause}. Save it as CSV with {_EXPECTED}.")


def _find_image(name: str, by_stem: dict[str, list[Path]], folder: Path, where: str) -> Path:
    given = Path(name.replace("\\", "/"))
    matches = by_stem.get(given.stem if given.suffix.lower() in IMAGE_SUFFIXES else given.name, [])
    if len(matches) > 1:
        matches = [image for image in matches if image.match(str(given))] or matches
    if len(matches) > 1:
        raise EdgedetError(
            f"{where}: '{name}' could be {matches[0]} or {matches[1]}. Rename or remove one."
        )
    if not matches:
        raise EdgedetError(
            f"{where}: there is no image '{name}' in {folder}. Add it, or correct the row."
        )
    return matches[0]


def _row_boxes(row: dict[str, str], size: tuple[int, int], where: str) -> list[list[float]]:
    cell = row.get("bbox", row.get("boxesstring"))
    if cell is None:
        raise EdgedetError(f"{where}: the row is cut short. Restore it, or remove it.")
    if cell.lower() in ("", "[]", "no_box"):
        return []
    if "bbox" in row:
        left, top, width, height = _four_numbers(cell, "[left, top, width, height]", where)
        boxes = [[left, top, left + width, top + height]]
    else:
        parts = filter(str.strip, cell.split(";"))
        boxes = [_four_numbers(part, "left top right bottom", where) for part in parts]
    for box in boxes:
        check_box(box, size, where)
    return boxes


def _four_numbers(text: str, form: str, where: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise EdgedetError(f"{where}: '{text[:60]}' is not a box. Write it as {form}, in pixels.")
    return numbers
