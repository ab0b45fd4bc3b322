"""CSV in which users' text stays text."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Iterable, Sequence


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return content.getvalue()


def _inert(cell: object) -> object:
    """Keep a spreadsheet from reading a name as a formula."""
    if isinstance(cell, (str, Path)) and str(cell).startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{cell}"
    return cell
