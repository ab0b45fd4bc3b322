"""Objects per square metre on a grid, as a GeoTIFF."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
import shapely
from pyproj import CRS
from rasterio import features
from rasterio.io import MemoryFile
from rasterio.transform import Affine

from edgedet.field.survey.findings import Findings
from edgedet.field.survey.ground import areas_only

_MOST_CELLS = 4_000_000
_LEAST_CELLS_ACROSS = 4
# A sliver of a cell that happens to hold one object would be a spike.
_LEAST_COVERAGE = 0.1
_TRUE_TO_SCALE = 0.01


class Density(NamedTuple):
    per_square_metre: np.ndarray
    """NaN where the ground was not seen."""
    transform: Affine
    crs: CRS

    @property
    def cell(self) -> float:
        return float(self.transform.a)

    def as_geotiff(self) -> bytes:
        height, width = self.per_square_metre.shape
        with MemoryFile() as file:
            with file.open(
                "GTiff", width, height, 1, self.crs.to_wkt(), self.transform, "float32", np.nan,
                compress="deflate",
            ) as dataset:  # fmt: skip
                dataset.write(self.per_square_metre, 1)
                dataset.set_band_description(1, "objects per square metre")
            return bytes(file.read())


def map_density(findings: Findings, points: np.ndarray, cell: float | None) -> Density:
    """In an orthomosaic's own CRS if its units are true metres, and otherwise in UTM."""
    for crs in filter(None, (findings.crs, findings.ground.utm)):
        covered = areas_only(shapely.transform(findings.covered, findings.ground.to(crs)))
        true_area = findings.covered.area / covered.area
        if abs(true_area - 1) < _TRUE_TO_SCALE:
            break
    low, high = np.reshape(covered.bounds, (2, 2))
    side = _cell_side(high - low, cell)
    # Aligned to multiples of the side, so that surveys of one field can be subtracted.
    (left, bottom), (right, top) = np.floor(low / side + 1e-4), np.ceil(high / side - 1e-4)
    shape = max(1, int(top - bottom)), max(1, int(right - left))
    transform = Affine(side, 0, left * side, 0, -side, top * side)

    x, y = findings.ground.to(crs)(points).T / side
    counts = np.histogram2d(top - y, x - left, shape, [(0, shape[0]), (0, shape[1])])[0]
    coverage = _coverage(
        shapely.transform(covered, lambda xy: (xy / side - (left, top)) * (1, -1)), shape
    )
    area = (
        np.where(coverage >= min(_LEAST_COVERAGE, coverage.max()), coverage, np.nan)
        * side**2
        * true_area
    )
    return Density((counts / area).astype(np.float32), transform, crs)


def _cell_side(extent: np.ndarray, asked: float | None) -> float:
    """What was asked for, or a metre; otherwise the nearest round size that the extent allows."""
    sizes = [step * 10.0**power for power, step in itertools.product(range(-3, 6), (1, 2, 5))]
    most = min(1, max(extent) / _LEAST_CELLS_ACROSS)
    wanted = asked or max((size for size in sizes if size <= most), default=sizes[0])
    return next(
        s for s in (wanted, *sizes) if s >= wanted and np.prod(extent / s + 2) <= _MOST_CELLS
    )


def _coverage(covered: shapely.Geometry, shape: tuple[int, int]) -> np.ndarray:
    """The share of each unit cell that lies in `covered`."""
    north_up = Affine(1, 0, 0, 0, 1, 0)
    coverage = features.rasterize([covered], shape, transform=north_up).astype(float)
    on_edge = features.rasterize([covered.boundary], shape, transform=north_up, all_touched=True)
    for row in np.flatnonzero(on_edge.any(1)):
        strip = areas_only(covered & shapely.box(0, row, shape[1], row + 1))
        columns = np.flatnonzero(on_edge[row])
        cells = shapely.box(columns, row, columns + 1, row + 1)
        coverage[row, columns] = shapely.area(shapely.intersection(cells, strip))
    return coverage
