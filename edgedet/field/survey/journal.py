"""Finished views on disk, so that a survey resumes. Each is filed under all that decided it."""

from __future__ import annotations

import hashlib
import io
import zipfile
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np
import shapely
from shapely.errors import ShapelyError

from edgedet.field.survey.views import Sighting, View
from edgedet.files import write_atomically
from edgedet.runtime.decode import Candidates


class Journal:
    """A change of model, option or file gives other names, so stale work is never found."""

    def __init__(self, folder: Path, detector_identity: object) -> None:
        self._folder, self._detector_identity = folder, detector_identity
        self._entries: dict[View, Path] = {}

    def recall(self, view: View) -> Sighting | None:
        """Call it before reading the view: a file that changes later must not match."""
        identity = self._detector_identity, astuple(view), [_stamp(file) for file in view.files()]
        name = hashlib.sha256(ascii(identity).encode()).hexdigest()
        self._entries[view] = self._folder / f"{name}.npz"
        try:
            with np.load(io.BytesIO(self._entries[view].read_bytes())) as entry:
                found = Candidates(*(entry[name] for name in Candidates._fields))
                return Sighting(found, shapely.from_wkb(entry["valid"].tobytes()))
        except (OSError, EOFError, KeyError, ValueError, ShapelyError, zipfile.BadZipFile):
            return None

    def record(self, view: View, sighting: Sighting) -> None:
        content = io.BytesIO()
        valid = np.frombuffer(sighting.valid.wkb, np.uint8)
        np.savez(content, valid=valid, **sighting.found._asdict())
        write_atomically(self._entries[view], content.getvalue())

    def forget_the_rest(self) -> None:
        for stale in {*self._folder.glob("*.npz"), *self._folder.glob(".*.partial")} - {
            *self._entries.values()
        }:
            stale.unlink()


def _stamp(file: Path) -> tuple[int, ...]:
    with suppress(OSError):
        status = file.stat()
        # The change time also moves when a tool edits a file and restores its date.
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
