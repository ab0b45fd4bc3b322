"""Results on standard output."""

from __future__ import annotations

import json
from typing import Any, Mapping, Sequence


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(rows: Sequence[Mapping[str, Any]], formats: Mapping[str, str]) -> None:
    """`formats` gives each column's format spec; text columns have none."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, spec in formats.items():
        table.add_column(name, justify="right" if spec else "left", overflow="fold")
    for row in rows:
        table.add_row(
            *("-" if row.get(k) is None else format(row[k], s) for k, s in formats.items())
        )
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000  # a log has no edge to wrap at
    console.print(table)
