"""What is kept of one video or live stream. It is written as it happens, in a folder of its own."""

from __future__ import annotations

import json
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from edgedet.files import write_atomically
from edgedet.predict.durable import DurableFile
from edgedet.predict.objects import ObjectTable
from edgedet.predict.output import LOG, writing_to
from edgedet.predict.recorder import Recorder
from edgedet.runtime.stream import Stream, StreamResult


class FlightFolder:
    def __init__(
        self, output: Path, name: str, stream: Stream, *, draw: bool, record: bool, placed: bool
    ) -> None:
        with writing_to(output):
            self.path = _new_folder(output, name)
        self._tracker = stream.tracker
        self._files = ExitStack()
        self._log = DurableFile(self.path / LOG)
        self._files.callback(self._log.close)
        self.recorders = [
            Recorder(self.path / file, stream.rate, drawn=drawn, is_live=stream.is_live)
            for file, drawn, wanted in (("drawn.mkv", True, draw), ("video.mkv", False, record))
            if wanted
        ]
        for recorder in self.recorders:
            self._files.callback(recorder.close)
        self._objects = ObjectTable(self.path, with_positions=placed) if self._tracker else None
        if self._objects:
            self._files.callback(self._objects.close)

    def log(self, line: str) -> None:
        self._log.append(f"{line}\n".encode())

    def add(self, result: StreamResult, positions: np.ndarray | None) -> None:
        if result.frame is not None:
            for recorder in self.recorders:
                recorder.add(result, result.frame)
        if self._objects and self._tracker:
            if positions is not None and result.tracker_id is not None:
                self._objects.place(result.tracker_id, positions)
            self._objects.add(self._tracker.ended)

    def finish(self, summary: dict[str, Any]) -> None:
        with self._files:
            if self._objects and self._tracker:
                self._objects.add(self._tracker.remembered)
        recorded = {recorder.path.name: recorder.frames for recorder in self.recorders}
        text = json.dumps({**summary, "recorded_frames": recorded}, indent=2)
        write_atomically(self.path / "summary.json", f"{text}\n".encode())


def _new_folder(output: Path, name: str) -> Path:
    """Numbered, since a board without a network boots with the wrong date."""
    output.mkdir(parents=True, exist_ok=True)
    earlier = (re.fullmatch(rf"{re.escape(name)}-(\d+)", path.name) for path in output.iterdir())
    number = max((int(match[1]) for match in earlier if match), default=0)
    while True:
        number += 1
        try:
            (output / f"{name}-{number:03}").mkdir()
        except FileExistsError:  # another process was quicker
            continue
        return output / f"{name}-{number:03}"
