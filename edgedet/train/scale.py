"""Choosing, from the boxes, how large the network sees the objects."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgedet.boxes import areas
from edgedet.data.dataset import Photo
from edgedet.runtime.letterbox import fitting_scale
from edgedet.runtime.tiling import needs_tiles
from edgedet.settings import SIZE_STEP

# Network pixels for the smaller objects, so that zooming out still leaves them over 12.
_SMALL_OBJECT_SIDE = 23
_LARGEST_ENLARGEMENT = 2.0
_SMALLEST_CROP = 256


@dataclass(frozen=True)
class Geometry:
    size: tuple[int, int]
    scale: float | None
    """None fits every photo whole."""
    crop: int

    def scale_of(self, photo: Photo) -> float:
        """The scale at which prediction will see this photo, and so training must."""
        return _seen_scale(photo, self.size, self.scale)


def choose_geometry(photos: Sequence[Photo], size: tuple[int, int], *, may_grow: bool) -> Geometry:
    """Fit photos whole where the objects survive that, else tile them at a larger scale.

    Prediction tiles only a photo that would shrink to under half the scale. For one just short of
    that, the input grows to hold it, unless the user has fixed the size.
    """
    sides = np.sqrt(np.concatenate([areas(photo.xyxy) for photo in photos]))
    needed = min(_SMALL_OBJECT_SIDE / float(np.percentile(sides, 10)), _LARGEST_ENLARGEMENT)
    by_area = sorted(photos, key=lambda photo: photo.size[0] * photo.size[1])
    typical = by_area[len(by_area) // 2].size
    if needs_tiles(typical, size, needed):
        scale = needed
    else:
        growth = needed / fitting_scale(typical, size)
        if may_grow and growth > 1:
            size = _round_up(size[0] * growth), _round_up(size[1] * growth)
        scale = fitting_scale(typical, size)

    lengths = np.concatenate(
        [
            (photo.xyxy[:, 2:] - photo.xyxy[:, :2]).max(1) * _seen_scale(photo, size, scale)
            for photo in photos
        ]
    )
    crop = max(_SMALLEST_CROP, _round_up(2 * float(np.percentile(lengths, 95))))
    return Geometry(size, scale, min(crop, max(size)))


def _seen_scale(photo: Photo, size: tuple[int, int], scale: float | None) -> float:
    return (
        scale if scale and needs_tiles(photo.size, size, scale) else fitting_scale(photo.size, size)
    )


def _round_up(length: float) -> int:
    return math.ceil(length / SIZE_STEP) * SIZE_STEP
