"""The record of what a training run was asked to do, which export reads without torch."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from edgedet.files import check_format_version, read_text, refusing_damage

RECORD = "run.json"
FORMAT_VERSION = 1


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    remedy = "Restore it, or copy the run's weights file elsewhere and use that."
    with refusing_damage(path, remedy):
        record = json.loads(read_text(path))
        check_format_version(path, record["format"], FORMAT_VERSION)
        if not isinstance(record["data"], str):
            raise TypeError("it names no data")
    return record
