"""One flat map in true metres, on which every area is measured whatever CRS the inputs use."""

from __future__ import annotations

from functools import lru_cache
from typing import Callable

import numpy as np
import shapely
from pyproj import CRS, Transformer

WGS84 = CRS.from_epsg(4326)

Projection = Callable[[np.ndarray], np.ndarray]
"""Takes and gives rows of (x, y); as degrees, longitude comes first."""


@lru_cache(16)
def projection(source: CRS, target: CRS) -> Projection:
    transformer = Transformer.from_crs(source, target, always_xy=True)

    def project(points: np.ndarray) -> np.ndarray:
        x, y = np.reshape(points, (-1, 2)).T
        # pyproj would take an array of one point for a number, with a warning.
        moved = transformer.transform(x[0], y[0]) if len(x) == 1 else transformer.transform(x, y)
        return np.column_stack(moved)

    return project


class Ground:
    """An equal-area projection centred on the imagery."""

    def __init__(self, longitude: float, latitude: float) -> None:
        self.centre = longitude, latitude
        crs = CRS(proj="laea", lon_0=longitude, lat_0=latitude, datum="WGS84")
        self.from_degrees = projection(WGS84, crs)
        self._inverse = projection(crs, WGS84)

    def to_degrees(self, points: np.ndarray) -> np.ndarray:
        # PROJ's inverse is a series that errs by a millimetre, and pixels can be smaller.
        return self._inverse(2 * points - self.from_degrees(self._inverse(points)))

    def place(self, shape: shapely.Geometry) -> shapely.Geometry:
        """A shape in degrees, on this map."""
        return shapely.transform(shape, self.from_degrees)

    def to(self, crs: CRS) -> Projection:
        return lambda points: projection(WGS84, crs)(self.to_degrees(points))

    @property
    def utm(self) -> CRS:
        longitude, latitude = self.centre
        return CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) / 6) % 60)


def on_earth(places: np.ndarray) -> bool:
    return bool((np.abs(places) <= (360, 90)).all())


def areas_only(shape: shapely.Geometry) -> shapely.Geometry:
    """Valid, and without the lines and points that cutting one area by another can leave."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(shape)))
    return shapely.union_all([shapely.Polygon(), *parts[shapely.area(parts) > 0]])
