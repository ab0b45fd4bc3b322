"""Rows and numbers in text files, as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import re
from pathlib import Path
from typing import Callable, Iterable, Iterator

from edgedet.errors import EdgedetError
from edgedet.files import read_text

_HEADER_SEARCH_LINES = 10
_SEPARATORS = ",;\t|"
# 1,234 is a whole number in one country and a fraction in the next.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2},\d{3}")

Wanted = Callable[[Iterable[str]], object]
"""Whether these column names make a header."""


def column_name(cell: str) -> str:
    """'Image ID' and 'image_id' are one name, as are 'X min (px)' and 'xmin'."""
    return re.sub(r"\(.*\)|[\W_]", "", cell.lower())


def find_header(text: str, wanted: Wanted) -> tuple[int, str, list[str]] | None:
    """Its line number, separator and names. A title may stand above it."""
    lines = text.split("\n", _HEADER_SEARCH_LINES)[:_HEADER_SEARCH_LINES]
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            names = [column_name(cell) for cell in line.split(separator)]
            if wanted(names):
                return number, separator, names
    return None


def read_rows(table: Path, wanted: Wanted, expected: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that holds anything, with its line number."""
    text = read_text(table)
    found = find_header(text, wanted)
    if not found:
        cause = "has no header that edgedet knows" if text.strip() else "is empty"
        raise EdgedetError(f"{table} {cause}. Save it as CSV with {expected}.")
    header_line, separator, header = found
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num <= header_line or not any(cells):
                continue
            # Tables joined end to end repeat their header.
            if column_name(cells[0]) != header[0] or list(map(column_name, cells)) != header:
                yield reader.line_num, dict(zip(header, cells))
    except csv.Error as error:
        raise EdgedetError(
            f"{table}, line {reader.line_num}: {error}. Save the file again as CSV."
        ) from error


def numbers(cells: Iterable[str]) -> list[float]:
    """With a decimal point or comma. Empty unless all are finite and unambiguous."""
    try:
        values = [float(_with_point(cell) if "," in cell else cell) for cell in cells]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def numbers_in(line: str) -> list[float]:
    """Commas are decimal ones if that makes sense of the line, and otherwise separate them."""
    cells = [cell for cell in re.split(r',*[\s;"]+,*', line.strip(",")) if cell]
    return (len(cells) > 1 and numbers(cells)) or numbers(" ".join(cells).replace(",", " ").split())


def filled_lines(file: Path) -> Iterator[tuple[str, str]]:
    """Each line that holds anything, and its place for a message."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if line.strip(' \t,;"'):
            yield line, f"{file}, line {number}"


def _with_point(cell: str) -> str:
    if _AMBIGUOUS.fullmatch(cell):
        raise ValueError(cell)
    return cell.replace(",", ".")
