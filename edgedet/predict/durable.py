"""A file that grows on the disk itself, so that a power cut costs only its last moments."""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from pathlib import Path

from edgedet.errors import EdgedetError

SYNC_SECONDS = 0.5


class DurableFile:
    """Never replaces a file. A thread syncs it, since an SD card can take seconds over that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self._file = path.open("xb", buffering=0)
        self._fault: OSError | None = None
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._keep_synced, name="edgedet-sync", daemon=True)
        self._syncer.start()

    def append(self, content: bytes) -> None:
        """All of it or, if the disk is full, none."""
        try:
            self._write(self.size, content)
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self.size)
            self._fault = error
        self._raise_any_fault()
        self.size += len(content)

    def overwrite(self, offset: int, content: bytes) -> None:
        self._write(offset, content)

    def close(self) -> None:
        self._closing.set()
        self._syncer.join()
        self._file.close()
        self._raise_any_fault()

    def _write(self, offset: int, content: bytes) -> None:
        self._file.seek(offset)
        rest = memoryview(content)
        while rest:
            rest = rest[self._file.write(rest) :]

    def _keep_synced(self) -> None:
        # The names of the file and of its new folder must reach the disk too.
        for folder in (self.path.parent, self.path.parent.parent):
            _sync_folder(folder)
        closing = False
        while not closing:
            closing = self._closing.wait(SYNC_SECONDS)
            try:
                os.fsync(self._file.fileno())
            except OSError as error:
                self._fault = error

    def _raise_any_fault(self) -> None:
        fault, self._fault = self._fault, None
        if fault:
            raise EdgedetError(
                f"Cannot write {self.path}: {fault.strerror}. Free some space, or check the disk."
            ) from fault


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows cannot open a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
