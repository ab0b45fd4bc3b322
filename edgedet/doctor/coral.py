"""TFLite, libedgetpu and the Edge TPUs."""

from __future__ import annotations

from typing import Iterator

from edgedet.doctor.finding import Finding
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tflite.discovery import attached, find_tpus, has_library


def check_coral() -> Iterator[Finding]:
    if not attached() and not has_library():
        yield Finding("Edge TPU", "absent", "none attached, and no libedgetpu")
        return
    try:
        found = find_tpus()
    except EdgedetError as error:
        yield Finding.of_error("Edge TPU", error)
    else:
        yield Finding("Edge TPU", "ok", f"{len(found.devices)} free, through {found.versions}")
