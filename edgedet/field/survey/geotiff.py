"""Reading an orthomosaic by windows, in memory that does not grow with the file."""

from __future__ import annotations

import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

import cv2
import numpy as np
import rasterio
import shapely
from rasterio import features, windows
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.transform import Affine

from edgedet.errors import EdgedetError
from edgedet.field.survey.views import Pixels, View
from edgedet.runtime.letterbox import FILL

# GDAL's default is a twentieth of the machine's memory.
_CACHE_BYTES = 2**25
# Smaller specks of no-data are deep shadows or highlights that happen to equal its value.
_SPECK_PIXELS = 400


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
        if mask is not None and mask.any() and not mask.all():
            mask = features.sieve(mask, min(_SPECK_PIXELS, mask.size // 2))
        if mask is None or mask.all():
            return Pixels(image, shapely.box(*self.window))
        if not mask.any():
            return Pixels(None, shapely.Polygon())
        cv2.copyTo(np.broadcast_to(np.uint8(FILL), image.shape), 1 - mask, image)
        to_file = Affine(window.width / shape[1], 0, left, 0, window.height / shape[0], top)
        patches = features.shapes(mask, mask, transform=to_file)
        return Pixels(image, shapely.MultiPolygon([shapely.geometry.shape(p) for p, _ in patches]))


@contextmanager
def open_mosaic(path: Path) -> Iterator[rasterio.DatasetReader]:
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    try:
        # One driver, since others, such as VRT, can reach for the network.
        with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), rasterio.open(
            path, driver="GTiff"
        ) as dataset:
            yield dataset
    except RasterioError as error:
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
    except RasterioError:  # reported with its window
        return False


def _read(
    dataset: rasterio.DatasetReader, window: windows.Window, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """BGR, and 1 where it holds data. GDAL's own masks would decode each block a second time."""
    bands, flags = colour_bands(dataset), dataset.mask_flag_enums[0]
    if ColorInterp.alpha in dataset.colorinterp:
        bands.append(dataset.colorinterp.index(ColorInterp.alpha) + 1)
    image: np.ndarray = np.empty((*shape, len(bands)), np.uint8)
    dataset.read(bands, out=image.transpose(2, 0, 1), window=window, resampling=Resampling.average)
    if len(bands) == 4:
        mask = cv2.extractChannel(image, 3)
        image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR)
    elif MaskFlags.nodata in flags:
        blank = np.full(3, dataset.nodata)
        mask = cv2.bitwise_not(cv2.inRange(image, blank, blank))
    elif MaskFlags.per_dataset in flags:
        mask = dataset.read_masks(1, out_shape=shape, window=window)
    else:
        return image, None
    return image, (mask > 0).view(np.uint8)
