"""Batches of crops, from photos decoded once and kept on disk at training scale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from edgedet.data.dataset import Photo
from edgedet.parallel import map_ahead
from edgedet.runtime.letterbox import FILL
from edgedet.sources.images import read_image
from edgedet.train import augment
from edgedet.train.augment import Sample
from edgedet.train.recipe import Recipe
from edgedet.train.scale import Geometry
from edgedet.train.team import ALONE, Team

# Spare resolution, so that crops stay as sharp as the frames that prediction sees.
_OVERSAMPLING = 1.25
_FEWEST_STEPS = 4


class Batch(NamedTuple):
    pixels: Tensor
    """BGR uint8 (batch, side, side, 3)."""
    xyxy: Tensor
    class_id: Tensor
    certainty: Tensor
    """The highest confidence to teach for each box."""
    crop_index: Tensor
    """Which crop each box is in."""

    @classmethod
    def of(cls, pixels: Tensor, objects: Sequence[Sequence[np.ndarray]]) -> Batch:
        """From each crop's boxes, class ids and certainties."""
        xyxy, class_id, certainty = (torch.from_numpy(np.concatenate(x)) for x in zip(*objects))
        crop_index = torch.repeat_interleave(torch.tensor([len(each[0]) for each in objects]))
        return cls(pixels, xyxy.float(), class_id.long(), certainty.float(), crop_index)

    def halves(self) -> Iterator[Batch]:
        middle = len(self.pixels) // 2
        for start, stop in ((0, middle), (middle, len(self.pixels))):
            rows = (start <= self.crop_index) & (self.crop_index < stop)
            half = Batch(self.pixels[start:stop], *(column[rows] for column in self[1:]))
            yield half._replace(crop_index=half.crop_index - start)

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class CropBatches(torch.utils.data.Dataset[list[Batch]]):
    """This process's passes for each step.

    A crop depends on the seed, the step and its place in the step alone, so a resumed run, or one
    with more processes, sees the same crops.
    """

    def __init__(
        self,
        photos: Sequence[Photo],
        geometry: Geometry,
        recipe: Recipe,
        cache: Path,
        seed: int,
        team: Team = ALONE,
    ) -> None:
        self._photos, self._geometry, self._recipe, self._seed = photos, geometry, recipe, seed
        self._passes = team.own_passes(recipe.batch_size, recipe.crops_per_pass)
        self._cache = cache / "pixels"
        self._starts = np.cumsum([0, *(3 * math.prod(self._cached_size(p)) for p in photos)])
        with team.once_a_machine() as is_own_job:
            if is_own_job:
                with self._cache.open("wb") as file:
                    file.writelines(image.data for image in map_ahead(self._shrunk, photos))
        self._pixels: np.ndarray | None = None
        self._running_total = np.cumsum([self._crops_to_cover(photo) for photo in photos])
        crops = self._running_total[-1]
        self.steps_per_epoch = max(_FEWEST_STEPS, math.ceil(crops / recipe.batch_size))

    def __getitem__(self, step: int) -> list[Batch]:
        recipe, batches = self._recipe.eased(step, step / self.steps_per_epoch), []
        for places in self._passes:
            samples = [
                self._sample(recipe, np.random.default_rng([self._seed, step, n])) for n in places
            ]
            pixels = torch.from_numpy(np.stack([sample.pixels for sample in samples]))
            batches.append(Batch.of(pixels, [sample[1:] for sample in samples]))
        return batches

    def _sample(self, recipe: Recipe, random: np.random.Generator) -> Sample:
        side = self._geometry.crop

        def scene() -> Sample:
            if random.random() < recipe.mosaic:
                return augment.mosaic(lambda size: self._crop(size, recipe, random), side, random)
            return self._crop((side, side), recipe, random)

        sample = scene()
        if random.random() < recipe.mixup:
            share = random.beta(recipe.mixup_alpha, recipe.mixup_alpha)
            sample = augment.mix_up(sample, scene(), share)
        if recipe.colour == "jitter":
            return sample._replace(pixels=augment.jitter_colour(sample.pixels, random))
        return sample._replace(
            pixels=augment.change_colour(sample.pixels, recipe.colour_change, random)
        )

    def _crop(self, size: tuple[int, int], recipe: Recipe, random: np.random.Generator) -> Sample:
        if self._pixels is None:  # mapped late, so that each loader process maps its own
            self._pixels = np.asarray(np.memmap(self._cache, np.uint8, "r"))
        index = self._running_total.searchsorted(random.uniform(0, self._running_total[-1]))
        photo = self._photos[index]
        width, height = self._cached_size(photo)
        image = self._pixels[self._starts[index] : self._starts[index + 1]].reshape(
            height, width, 3
        )
        shrink = np.divide((width, height), photo.size)
        zoom = np.exp(random.uniform(*np.log([recipe.smallest_zoom, recipe.largest_zoom])))
        zoom *= self._geometry.scale_of(photo) / shrink[0]
        xyxy = photo.xyxy * np.tile(shrink, 2)
        whole = Sample(image, xyxy, photo.class_id, np.ones(len(xyxy)))
        return augment.random_crop(whole, size, zoom, recipe, random)

    def _crops_to_cover(self, photo: Photo) -> float:
        if self._geometry.scale is None:
            return 1
        return math.prod(photo.size) * (self._geometry.scale_of(photo) / self._geometry.crop) ** 2

    def _cached_size(self, photo: Photo) -> tuple[int, int]:
        scale = min(1, self._geometry.scale_of(photo) * _OVERSAMPLING)
        return max(1, round(photo.size[0] * scale)), max(1, round(photo.size[1] * scale))

    def _shrunk(self, photo: Photo) -> np.ndarray:
        """Regions of unlabelled objects are painted out, or they would be taught as background."""
        size = self._cached_size(photo)
        image = cv2.resize(read_image(photo.path), size, interpolation=cv2.INTER_AREA)
        shrink = np.tile(np.divide(size, photo.size), 2)

        def window(box: np.ndarray) -> tuple[slice, slice]:
            left, top, right, bottom = (box * shrink).round().clip(0).astype(int)
            return slice(top, bottom), slice(left, right)

        if len(photo.ignored) or len(photo.crowds):
            hidden = np.zeros(image.shape[:2], bool)
            for box in (*photo.ignored, *photo.crowds):
                hidden[window(box)] = True
            for box in photo.xyxy:
                hidden[window(box)] = False
            image[hidden] = FILL
        return image
