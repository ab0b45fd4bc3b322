"""Labelled photos, whatever format they came in."""

from __future__ import annotations

import fnmatch
import logging
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from edgedet.boxes import areas
from edgedet.data.checks import match_classes, plain
from edgedet.errors import EdgedetError, choices_hint

log = logging.getLogger(__name__)

_MOST_LISTED = 20


def _no_boxes() -> np.ndarray:
    return np.empty((0, 4))


@dataclass(frozen=True, eq=False)
class Photo:
    path: Path
    size: tuple[int, int]
    """Upright width and height."""
    xyxy: np.ndarray
    class_id: np.ndarray
    area: np.ndarray
    """What decides each object's size class: its outline's area if labelled, else its box's."""
    site: str = ""
    ignored: np.ndarray = field(default_factory=_no_boxes)
    """VisDrone's regions: what lies half inside them is not scored."""
    crowds: np.ndarray = field(default_factory=_no_boxes)
    """COCO's boxes around many objects: a detection of their class inside one is no mistake."""
    crowd_class_id: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))

    @classmethod
    def labelled(
        cls,
        path: Path,
        size: tuple[int, int],
        boxes: Sequence[Sequence[float]],
        class_ids: Sequence[int],
        area: Sequence[float] | None = None,
        **others: Any,
    ) -> Photo:
        """Clips the boxes to the photo; a stray click's box of no area is dropped."""
        xyxy = np.array(boxes, np.float64).reshape(-1, 4).clip(0, size * 2)
        columns = (
            xyxy,
            np.array(class_ids, np.intp),
            areas(xyxy) if area is None else np.array(area),
        )
        return cls(path, size, *columns, **others).keeping(np.all(xyxy[:, 2:] > xyxy[:, :2], 1))

    def keeping(self, rows: np.ndarray) -> Photo:
        return replace(
            self, xyxy=self.xyxy[rows], class_id=self.class_id[rows], area=self.area[rows]
        )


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
    test: list[Photo] = field(default_factory=list)
    """Only where the format gives no way to name the test split by a path."""
    protocol: str = ""
    """The benchmark whose own scores apply."""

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
            f"{sum(len(photo.xyxy) for photo in photos):,} boxes."
        )
        if self.unlabelled:
            text += f" {self.unlabelled:,} photos have no labels and are left out."
        return text

    def details(self) -> str:
        """Lines on the photos' sizes, the classes, the objects' sizes and any sites."""
        photos = self.train + self.validation
        class_id = np.concatenate([photo.class_id for photo in photos])
        by_class = np.bincount(class_id, minlength=len(self.class_names)).tolist()
        sides = np.sqrt(np.concatenate([areas(photo.xyxy) for photo in photos]))
        small, median, large = np.percentile(sides, [10, 50, 90])
        lines = [
            f"Photos: {_tally(Counter('{}x{}'.format(*photo.size) for photo in photos))}.",
            f"Classes: {_tally(Counter(dict(zip(self.class_names, by_class))))}.",
            f"Objects: typically {median:.0f} px across, 80% from {small:.0f} to {large:.0f} px, "
            f"{np.mean(sides < 32):.0%} under 32 px.",
        ]
        sites = Counter(photo.site for photo in photos if photo.site)
        return "\n".join([*lines, f"Sites: {_tally(sites)}."] if sites else lines)

    def at_sites(self, patterns: Sequence[str]) -> list[Photo]:
        """From every split. A pattern may hold `*`, and case does not matter."""
        photos = self.train + self.validation + self.test
        sites = sorted({photo.site for photo in photos} - {""})
        chosen = set()
        for pattern in map(plain, patterns):
            found = {
                s for s in sites if s == pattern or fnmatch.fnmatchcase(s.lower(), pattern.lower())
            }
            if not found:
                hint = choices_hint(pattern, sites) if sites else "Add a site column to its CSV."
                raise EdgedetError(f"{self.path} has no site '{pattern}'. {hint}")
            chosen |= found
        return [photo for photo in photos if photo.site in chosen]

    def without_sites(self, patterns: Sequence[str]) -> Dataset:
        """A photo of no known site might be from one of them, so it goes too."""
        gone = set(self.at_sites(patterns))
        train, validation = (
            [photo for photo in split if not gone or (photo.site and photo not in gone)]
            for split in (self.train, self.validation)
        )
        return replace(self, train=train, validation=validation)

    def with_validation(self, share: float = 0.15) -> Dataset:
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
        held_out = _draw(with_objects, share, at_least=1) + _draw(background, share, at_least=0)
        held_set = set(held_out)
        train = [photo for photo in self.train if photo not in held_set]
        return replace(self, train=train, validation=held_out)

    def for_classes(self, class_names: Sequence[str]) -> Dataset:
        """Renumber the labels to a model's classes, which are matched by name."""
        new_id = np.array(self._ids_among(class_names))

        def renumber(photo: Photo) -> Photo:
            ids, crowd_ids = new_id[photo.class_id], new_id[photo.crowd_class_id]
            return replace(photo, class_id=ids, crowd_class_id=crowd_ids).keeping(ids >= 0)

        return replace(
            self,
            train=list(map(renumber, self.train)),
            validation=list(map(renumber, self.validation)),
            test=list(map(renumber, self.test)),
            class_names=tuple(class_names),
        )

    def _ids_among(self, class_names: Sequence[str]) -> list[int]:
        ids = match_classes(self.class_names, class_names)
        unknown = [name for name, index in zip(self.class_names, ids) if index < 0]
        if unknown and not self.named and len(ids) <= len(class_names):
            ids, unknown = list(range(len(ids))), []
        if not unknown:
            read_as = [class_names[index] for index in ids]
            if read_as != list(self.class_names):
                log.info("Reading the labels' classes as: %s.", ", ".join(read_as))
            return ids
        if len(unknown) == len(ids):
            raise EdgedetError(
                f"{self.path} labels {', '.join(self.class_names)}, but the model detects "
                f"{', '.join(class_names)}. Give the labels' classes the model's names."
            )
        log.warning("Not scoring classes that the model lacks: %s.", ", ".join(unknown))
        return ids


def _tally(counts: Counter[str]) -> str:
    text = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_MOST_LISTED))
    return text + (f" and {len(counts) - _MOST_LISTED} more" if len(counts) > _MOST_LISTED else "")


def _draw(photos: list[Photo], share: float, *, at_least: int) -> list[Photo]:
    shuffled = sorted(photos, key=lambda photo: zlib.crc32(ascii(photo.path.name).encode()))
    return shuffled[: max(at_least, round(share * len(photos)))]
