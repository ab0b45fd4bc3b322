"""One large picture, with its labels, made of a dataset's equally sized photos."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgedet.data.dataset import Photo
from edgedet.sources.images import read_image


def mosaic(photos: Sequence[Photo], columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The pixels and the boxes."""
    rows = [photos[start : start + columns] for start in range(0, len(photos), columns)]
    pixels = np.vstack([np.hstack([read_image(photo.path) for photo in row]) for row in rows])
    boxes = [
        photo.xyxy + np.tile(np.multiply(photo.size, (number % columns, number // columns)), 2)
        for number, photo in enumerate(photos)
    ]
    return pixels, np.vstack(boxes)
