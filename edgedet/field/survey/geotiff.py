"""Reading an orthomosaic by windows, in memory that does not grow with the file."""

from __future__ import annotations

import warnings
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import windows
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError, RasterioIOError

from edgedet.errors import EdgedetError
from edgedet.field.survey.ground import areas_only
from edgedet.field.survey.views import Pixels, View
from edgedet.runtime.letterbox import FILL

# GDAL's default is a twentieth of the machine's memory.
_CACHE_BYTES = 2**25
# In pixels. Smaller islands and holes would only slow the geometry.
_SPECK_PIXELS = 400
_WIDEST_SHADOW = 63
# Before rasterio 1.4, the second is not a kind of the first.
_READ_FAULTS = (RasterioError, RasterioIOError)


@dataclass(frozen=True)
class MosaicView(View):
    shrink: int = 1
    sidecars: tuple[Path, ...] = ()

    def files(self) -> list[Path]:
        return [self.path, *self.sidecars]

    def read(self) -> Pixels:
        left, top, right, bottom = self.window
        window = windows.Window(left, top, right - left, bottom - top)
        shape = -(-window.height // self.shrink), -(-window.width // self.shrink)
        with open_mosaic(self.path) as dataset:
            image, mask = _read(dataset, window, shape)
        if mask is None or mask.all():
            return Pixels(image, shapely.box(*self.window))
        outline, mask = _without_specks(mask)
        if outline.is_empty:
            return Pixels(None, outline)
        zoom = window.width / shape[1], window.height / shape[0]
        valid = shapely.transform(outline, lambda xy: xy * zoom + (left, top))
        return Pixels(cv2.copyTo(image, mask, np.full_like(image, FILL)), valid)


def _without_specks(mask: np.ndarray) -> tuple[shapely.Geometry, np.ndarray]:
    """The data's outline and its mask. GDAL's sieve and polygons take longer than decoding."""
    rings, family = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    least = min(_SPECK_PIXELS, mask.size / 4)
    kept = {number: ring for number, ring in enumerate(rings) if cv2.contourArea(ring) > least}
    holes = defaultdict(list)
    for number, ring in kept.items():
        holes[family[0, number, 3]].append(ring[:, 0] + 0.5)
    patches = [
        shapely.Polygon(ring[:, 0] + 0.5, holes[number])
        for number, ring in kept.items()
        if family[0, number, 3] < 0
    ]
    # Without the pixels' staircase, which would slow each later step.
    outline = areas_only(shapely.GeometryCollection(patches)).simplify(0.9)
    # The rings run through the centres of the outermost pixels.
    outline = outline.buffer(0.5, join_style="mitre") & shapely.box(0, 0, *mask.shape[::-1])
    return outline, cv2.drawContours(np.zeros_like(mask), list(kept.values()), -1, 1, cv2.FILLED)


@contextmanager
def open_mosaic(path: Path) -> Iterator[rasterio.DatasetReader]:
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    try:
        # One driver, since others, such as VRT, can reach for the network.
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), rasterio.open(
            path, driver="GTiff"
        ) as dataset:
            yield dataset
    except _READ_FAULTS as error:
        raise EdgedetError(
            f"{path} is damaged or is not a GeoTIFF ({error.__cause__ or error}). "
            "Copy or export it again."
        ) from error


def colour_bands(dataset: rasterio.DatasetReader) -> list[int]:
    """The numbers of the blue, green and red bands."""
    roles = list(dataset.colorinterp)
    if dataset.dtypes[0] != "uint8" or ColorInterp.palette in roles:
        kind = "palette" if ColorInterp.palette in roles else dataset.dtypes[0]
        raise EdgedetError(
            f"{dataset.name} holds {kind} values, whose range is not fixed. Export it as 8-bit RGB."
        )
    colours = (ColorInterp.blue, ColorInterp.green, ColorInterp.red)
    if all(colour in roles for colour in colours):
        return [roles.index(colour) + 1 for colour in colours]
    plain = len(roles) - roles.count(ColorInterp.alpha)
    if plain not in (1, 3):
        raise EdgedetError(
            f"{dataset.name} has {len(roles)} bands and does not say which are red, green and "
            "blue. Export it as 8-bit RGB."
        )
    return [3, 2, 1] if plain == 3 else [1, 1, 1]


def has_undeclared_border(dataset: rasterio.DatasetReader) -> bool:
    """Whether a corner is pure black or white although the file marks nothing as no-data."""
    if MaskFlags.all_valid not in dataset.mask_flag_enums[0] or min(dataset.shape) < 64:
        return False
    corners = (
        dataset.read(colour_bands(dataset), window=windows.Window(left, top, 32, 32))
        for left in (0, dataset.width - 32)
        for top in (0, dataset.height - 32)
    )
    try:
        return any(corner.max() == 0 or corner.min() == 255 for corner in corners)
    except _READ_FAULTS:  # reported with its window
        return False


def _read(
    dataset: rasterio.DatasetReader, window: windows.Window, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """BGR, and 1 where it holds data. GDAL's own masks would decode each block a second time."""
    bands, flags = colour_bands(dataset), dataset.mask_flag_enums[0]
    if ColorInterp.alpha in dataset.colorinterp:
        bands.append(dataset.colorinterp.index(ColorInterp.alpha) + 1)
    planes = dataset.read(bands, out_shape=shape, window=window, resampling=Resampling.average)
    image = cv2.merge(list(planes[:3]))  # quicker than having GDAL interleave them
    if len(bands) == 4:
        mask = planes[3]
    elif MaskFlags.nodata in flags:
        blank = np.full(3, dataset.nodata)
        mask = _with_shadows(cv2.bitwise_not(cv2.inRange(image, blank, blank)))
    elif MaskFlags.per_dataset in flags:
        mask = dataset.read_masks(1, out_shape=shape, window=window)
    else:
        return image, None
    return image, (mask > 0).view(np.uint8)


def _with_shadows(mask: np.ndarray) -> np.ndarray:
    """Closes narrow gaps: shadows and highlights can equal the no-data value, yet are ground."""
    side = _WIDEST_SHADOW
    closed = cv2.morphologyEx(np.pad(mask, side), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    return closed[side:-side, side:-side]
