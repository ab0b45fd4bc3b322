"""A meter outside the machine, such as a logging USB meter: its command, or its growing log."""

from __future__ import annotations

import math
import os
import re
import shlex
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from edgedet.bench.power.child import LONGEST_LINE, ChildMeter
from edgedet.bench.power.meter import Meter, Reading
from edgedet.errors import EdgedetError
from edgedet.files import unreadable

# In "12,4 W" the comma may be a decimal one or a separator, so that is no reading.
_QUANTITY = re.compile(r"(?<![\w.-])(\d+\.\d+|(?<!\d,)\d+) ?(m?)([WVA])\b")
_POWER_COLUMN = re.compile(r"(?:power[\W_]*)?(m?)w(?:atts?)?\W*|power", re.IGNORECASE)
_LOG_POLL_SECONDS = 0.1
_FORMS = "a number of watts, 4.2 W, 5.1 V 800 mA, or CSV with a watts column"


class LineParser:
    """Remembers a CSV header, once it has seen one."""

    def __init__(self) -> None:
        self._table: tuple[str, int, int, float] | None = None

    def __call__(self, line: str) -> Reading | None:
        line = line.strip().lstrip("\ufeff")
        try:
            watts = self._watts(line)
        except (KeyError, ValueError):
            self._note_header(line)
            return None
        return Reading({"outside meter": watts}) if math.isfinite(watts) else None

    def _watts(self, line: str) -> float:
        found = {
            unit: float(number) / (1000 if milli else 1)
            for number, milli, unit in _QUANTITY.findall(line)
        }
        if self._table and "W" not in found:
            delimiter, columns, column, unit = self._table
            cells = dict(enumerate(line.split(delimiter)))
            if len(cells) != columns:
                raise ValueError(line)
            return float(cells[column].strip('" ').replace(",", ".")) * unit
        if found:
            return found["W"] if "W" in found else found["V"] * found["A"]
        return float(line)

    def _note_header(self, line: str) -> None:
        delimiter = max(",;\t", key=line.count)
        cells = line.split(delimiter)
        for column, cell in enumerate(cells):
            name = _POWER_COLUMN.fullmatch(cell.strip('" '))
            if name:
                self._table = delimiter, len(cells), column, 1e-3 if name[1] else 1


class MeterCommand(ChildMeter):
    name = "meter command"
    scope = "what the outside meter feeds"
    silence = f"it prints nothing; each line should be {_FORMS}"
    built_in = False

    def __init__(self, command: str) -> None:
        try:
            words = shlex.split(command)
        except ValueError:
            words = []
        if not words:
            raise EdgedetError(f"{command!r} is not a command. Give one, with its quotes closed.")
        super().__init__(words)
        self._parser = LineParser()

    def parse(self, line: str) -> Reading | None:
        return self._parser(line)


class MeterLog(Meter):
    """Only new lines count, each at the time that it appears: the meter's own clock is not ours."""

    name = "meter log"
    scope = MeterCommand.scope
    silence = f"no reading is being added to it; the logger must flush each line, which is {_FORMS}"
    built_in = False

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self._file = self._path.open("rb")
        except OSError as error:
            raise unreadable(self._path, error) from error
        yield

    def read(self) -> Iterator[Reading]:
        parse = LineParser()
        with self._file as file:
            for line in file.read(LONGEST_LINE).decode(errors="replace").splitlines():
                parse(line)  # for its header
            file.seek(max(0, file.seek(0, os.SEEK_END) - LONGEST_LINE))
            unfinished = file.read().rpartition(b"\n")[2]
            for _ in self.ticks(_LOG_POLL_SECONDS):
                *lines, unfinished = (unfinished[-LONGEST_LINE:] + file.read()).split(b"\n")
                yield from filter(None, (parse(line.decode(errors="replace")) for line in lines))
