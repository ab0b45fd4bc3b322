"""Batches of crops, from photos decoded once and kept on disk at training scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from edgedet.data.dataset import Photo
from edgedet.parallel import map_ahead
from edgedet.sources.images import read_image
from edgedet.train.augment import change_colour, random_crop
from edgedet.train.recipe import Recipe
from edgedet.train.scale import Geometry

# Spare resolution, so that crops stay as sharp as the frames that prediction sees.
_OVERSAMPLING = 1.25
_FEWEST_STEPS = 4


class Batch(NamedTuple):
    pixels: Tensor
    """BGR uint8 (batch, side, side, 3)."""
    xyxy: Tensor
    class_id: Tensor
    crop_index: Tensor
    """Which crop each box is in."""


class CropBatches(torch.utils.data.Dataset[Batch]):
    """Batch `step` depends on the seed and `step` alone, so a resumed run sees the same crops."""

    def __init__(
        self, photos: Sequence[Photo], geometry: Geometry, recipe: Recipe, cache: Path, seed: int
    ) -> None:
        self._photos, self._geometry, self._recipe, self._seed = photos, geometry, recipe, seed
        self._cache = cache / "pixels"
        self._places = self._fill_cache()
        self._pixels: np.ndarray | None = None
        crops = np.array([self._crops_to_cover(photo) for photo in photos])
        self._chances = crops / crops.sum()
        self.steps_per_epoch = max(_FEWEST_STEPS, math.ceil(crops.sum() / recipe.batch_size))

    def __getitem__(self, step: int) -> Batch:
        random = np.random.default_rng([self._seed, step])
        chosen = random.choice(len(self._photos), self._recipe.batch_size, p=self._chances)
        pixels, boxes, class_ids = zip(*(self._crop(index, random) for index in chosen))
        return Batch(
            torch.from_numpy(np.stack(pixels)),
            torch.from_numpy(np.concatenate(boxes)).float(),
            torch.from_numpy(np.concatenate(class_ids)).long(),
            torch.repeat_interleave(torch.tensor([len(xyxy) for xyxy in boxes])),
        )

    def _crop(
        self, index: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self._pixels is None:  # mapped late, so that each loader process maps its own
            self._pixels = np.asarray(np.memmap(self._cache, np.uint8, "r"))
        photo, (start, shape), recipe = self._photos[index], self._places[index], self._recipe
        image = self._pixels[start : start + math.prod(shape)].reshape(shape)
        shrink = np.array(shape[1::-1]) / photo.size
        zoom = np.exp(random.uniform(*np.log([recipe.smallest_zoom, recipe.largest_zoom])))
        zoom *= self._geometry.scale_of(photo) / shrink[0]
        xyxy = photo.xyxy * np.tile(shrink, 2)
        pixels, xyxy, rows = random_crop(image, xyxy, self._geometry.crop, zoom, random)
        return change_colour(pixels, recipe.colour_change, random), xyxy, photo.class_id[rows]

    def _crops_to_cover(self, photo: Photo) -> float:
        return math.prod(photo.size) * (self._geometry.scale_of(photo) / self._geometry.crop) ** 2

    def _fill_cache(self) -> list[tuple[int, tuple[int, ...]]]:
        """Returns where each photo starts in the file, and its shape."""
        places = []
        with self._cache.open("wb") as file:
            for image in map_ahead(self._shrunk, self._photos):
                places.append((file.tell(), image.shape))
                file.write(image.data)
        return places

    def _shrunk(self, photo: Photo) -> np.ndarray:
        scale = min(1, self._geometry.scale_of(photo) * _OVERSAMPLING)
        size = [max(1, round(side * scale)) for side in photo.size]
        return cv2.resize(read_image(photo.path), size, interpolation=cv2.INTER_AREA)
