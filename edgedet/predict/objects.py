"""The table of a stream's counted objects, each written once, when its track ends."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Iterable

import numpy as np

from edgedet.field.pose import wrapped
from edgedet.field.tracking import TrackedObject
from edgedet.predict.durable import DurableFile
from edgedet.predict.tables import DEGREE_DECIMALS
from edgedet.tables import as_csv

_COLUMNS = ("tracker_id", "class_name", "confidence", "sightings", "first_frame", "last_frame")


class ObjectTable:
    """`objects.csv` and, with positions, `objects.geojson`."""

    def __init__(self, folder: Path, *, with_positions: bool) -> None:
        self._header = (*_COLUMNS, "longitude", "latitude") if with_positions else _COLUMNS
        self._csv = DurableFile(folder / "objects.csv")
        self._csv.append(as_csv(self._header, []).encode())
        self._map = _PointMap(folder / "objects.geojson") if with_positions else None
        self._places: dict[int, tuple[int, float, float]] = {}
        """For each object in view: how often it was placed, and the mean of those places."""

    def place(self, tracker_id: np.ndarray, positions: np.ndarray) -> None:
        known = ~np.isnan(positions[:, 0])
        for key, (longitude, latitude) in zip(
            tracker_id[known].tolist(), positions[known].tolist()
        ):
            count, east, north = self._places.get(key, (0, longitude, latitude))
            count += 1
            east += wrapped(longitude - east) / count
            self._places[key] = count, east, north + (latitude - north) / count

    def add(self, ended: Iterable[TrackedObject]) -> None:
        rows = []
        for each in ended:
            place = self._places.pop(each.tracker_id, None)
            if not each.counted:
                continue
            row = {name: getattr(each, name) for name in _COLUMNS}
            row["confidence"] = round(each.confidence, 4)
            point = wrapped(np.array(place[1:])).round(DEGREE_DECIMALS).tolist() if place else None
            if self._map:
                self._map.add(row, point)
            rows.append([*row.values(), *(point or ("", ""))][: len(self._header)])
        if rows:
            _, _, lines = as_csv(self._header, rows).partition("\n")
            self._csv.append(lines.encode(errors="backslashreplace"))

    def close(self) -> None:
        try:
            self._csv.close()
        finally:
            if self._map:
                self._map.close()


class _PointMap:
    """Closed only at the end. It comes from a recorded video, which can be run again."""

    def __init__(self, path: Path) -> None:
        self._file, self._separator = DurableFile(path), "\n"
        self._file.append(b'{"type": "FeatureCollection", "features": [')

    def add(self, properties: dict[str, object], point: list[float] | None) -> None:
        geometry = point and {"type": "Point", "coordinates": point}
        feature = {"type": "Feature", "geometry": geometry, "properties": properties}
        self._file.append((self._separator + json.dumps(feature)).encode())
        self._separator = ",\n"

    def close(self) -> None:
        try:
            self._file.append(b"\n]}\n")
        finally:
            self._file.close()
