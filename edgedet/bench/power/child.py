"""A meter that is another program, read line by line."""

from __future__ import annotations

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from typing import Iterator, Sequence

from edgedet.bench.power.meter import Meter, NoPowerError, Reading

LONGEST_LINE = 4096
# The program replaces the shell, beside a watcher that ends its whole process group when our end
# of a pipe closes. The system closes that however we die, so nothing outlives us.
_WATCHED = 'exec 3<&0; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class ChildMeter(Meter):
    def __init__(self, command: Sequence[str]) -> None:
        super().__init__()
        self._command = command

    def parse(self, line: str) -> Reading | None:
        raise NotImplementedError

    @contextmanager
    def opened(self) -> Iterator[None]:
        if not shutil.which(self._command[0]):
            raise NoPowerError(f"{self._command[0]} is not on the PATH")
        if os.name != "posix":
            raise NoPowerError("it needs Linux or macOS; use --meter-log")
        # On a terminal, programs flush each line, so a reading's arrival is its time.
        self._terminal, theirs = os.openpty()
        try:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "sh", *self._command],
                stdin=subprocess.PIPE,
                stdout=theirs,
                stderr=theirs,
                start_new_session=True,
            )
        finally:
            os.close(theirs)
        try:
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):  # a program run by sudo ends at its next line
                self._child.communicate(timeout=2)

    def read(self) -> Iterator[Reading]:
        last = ""
        with suppress(OSError), os.fdopen(
            self._terminal, errors="replace"
        ) as lines:  # EIO is its end
            for line in iter(lambda: lines.readline(LONGEST_LINE), ""):
                if self._stopping.is_set():
                    return
                last, reading = line.strip() or last, self.parse(line)
                if reading:
                    yield reading
                elif not self.readings:
                    self.silence = f"it prints no reading, but {last[:80]!r}"
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        words = f" after {last[:80]!r}" if last else ""
        raise NoPowerError(f"it ended with exit code {self._child.returncode}{words}")
