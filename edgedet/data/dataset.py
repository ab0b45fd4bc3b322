"""Labelled photos, whatever format they came in."""

from __future__ import annotations

import logging
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import numpy as np

from edgedet.errors import EdgedetError

log = logging.getLogger(__name__)

_VALIDATION_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Photo:
    path: Path
    size: tuple[int, int]
    """Upright width and height."""
    xyxy: np.ndarray
    class_id: np.ndarray

    @classmethod
    def labelled(
        cls,
        path: Path,
        size: tuple[int, int],
        boxes: Sequence[Sequence[float]],
        class_ids: Sequence[int],
    ) -> Photo:
        """Clips the boxes to the photo; a stray click's box of no area is dropped."""
        xyxy = np.array(boxes, np.float64).reshape(-1, 4).clip(0, size * 2)
        has_area = (xyxy[:, 2:] > xyxy[:, :2]).all(1)
        return cls(path, size, xyxy[has_area], np.array(class_ids, np.intp)[has_area])


@dataclass(frozen=True)
class Dataset:
    path: Path
    train: list[Photo]
    validation: list[Photo]
    class_names: tuple[str, ...]
    named: bool
    """False when the labels give only class numbers, and `class_names` are made up."""
    unlabelled: int = 0
    """Photos left out because nobody has labelled them."""

    @property
    def scored(self) -> list[Photo]:
        """The photos to judge a model on: the validation split, or all when there is none."""
        return self.validation or self.train

    def summary(self) -> str:
        photos = self.train + self.validation
        text = (
            f"{len(photos):,} labelled photos ({len(self.train):,} training, "
            f"{len(self.validation):,} validation), "
            f"{sum(not len(photo.xyxy) for photo in photos):,} of them background; "
            f"{sum(len(photo.xyxy) for photo in photos):,} boxes of {', '.join(self.class_names)}."
        )
        if self.unlabelled:
            text += f" {self.unlabelled:,} photos have no labels and are left out."
        return text

    def with_validation(self) -> Dataset:
        """Hold out some photos if none are, the same ones on every machine and run."""
        if self.validation:
            return self
        with_objects = [photo for photo in self.train if len(photo.xyxy)]
        if len(with_objects) < 2:
            raise EdgedetError(
                f"{self.path} has {len(with_objects)} photos with boxes, and training needs one "
                "to learn from and one to validate on. Label more photos."
            )
        background = [photo for photo in self.train if not len(photo.xyxy)]
        held_out = _draw(with_objects, at_least=1) + _draw(background, at_least=0)
        held_set = set(held_out)
        train = [photo for photo in self.train if photo not in held_set]
        return replace(self, train=train, validation=held_out)

    def for_classes(self, class_names: Sequence[str]) -> Dataset:
        """Renumber the labels to a model's classes, which are matched by name."""
        new_id = np.array(self._ids_among(class_names))

        def renumber(photo: Photo) -> Photo:
            ids = new_id[photo.class_id]
            return replace(photo, xyxy=photo.xyxy[ids >= 0], class_id=ids[ids >= 0])

        return replace(
            self,
            train=list(map(renumber, self.train)),
            validation=list(map(renumber, self.validation)),
            class_names=tuple(class_names),
        )

    def _ids_among(self, class_names: Sequence[str]) -> list[int]:
        known = {name.casefold(): index for index, name in enumerate(class_names)}
        ids = [known.get(name.casefold(), -1) for name in self.class_names]
        unknown = [name for name, index in zip(self.class_names, ids) if index < 0]
        if not unknown:
            return ids
        if len(ids) == len(class_names) == 1 or (not self.named and len(ids) <= len(class_names)):
            log.info("Reading the labels' classes as: %s.", ", ".join(class_names[: len(ids)]))
            return list(range(len(ids)))
        if len(unknown) == len(ids):
            raise EdgedetError(
                f"{self.path} labels {', '.join(self.class_names)}, but the model detects "
                f"{', '.join(class_names)}. Give the labels' classes the model's names."
            )
        log.warning("Not scoring classes that the model lacks: %s.", ", ".join(unknown))
        return ids


def _draw(photos: list[Photo], *, at_least: int) -> list[Photo]:
    shuffled = sorted(photos, key=lambda photo: zlib.crc32(ascii(photo.path.name).encode()))
    return shuffled[: max(at_least, round(_VALIDATION_SHARE * len(photos)))]
