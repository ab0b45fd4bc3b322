"""A field of view from DJI's 35 mm equivalent focal length, which is true of the diagonal."""

from __future__ import annotations

import math

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
# The one 3:2 sensor that is also read out cropped, to 4:3 or 16:9.
_ONE_INCH_SENSOR = (5472, 3648)


def focal_pixels(equivalent_mm: float, size: tuple[int, int]) -> float:
    long, short = max(size), min(size)
    if long in (5464, _ONE_INCH_SENSOR[0]) or short == _ONE_INCH_SENSOR[1]:
        long, short = _ONE_INCH_SENSOR
    elif long / short > 1.55:  # the full width of a 4:3 sensor, less its top and bottom
        short = long * 3 // 4
    return equivalent_mm * math.hypot(long, short) / _FULL_FRAME_DIAGONAL_MM


def field_of_view(focal_length: float, width: float) -> float:
    return math.degrees(2 * math.atan2(width / 2, focal_length))
