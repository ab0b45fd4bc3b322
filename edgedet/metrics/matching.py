"""Pairing detections with true boxes, as COCO does."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from edgedet.boxes import areas, intersections, overlapping_pairs, share_inside
from edgedet.data.dataset import Photo
from edgedet.runtime.detections import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_EVERY_THRESHOLD = (1 << len(IOU_THRESHOLDS)) - 1


class Verdicts(NamedTuple):
    """A row for each detection that can count, most confident first; a column a threshold."""

    rows: np.ndarray
    """Which of the matches' detections they are."""
    hit: np.ndarray
    counted: np.ndarray
    """False where a detection is neither a hit nor a false alarm."""
    wanted: np.ndarray
    """Which objects there were to find."""


def outside_ignored(photo: Photo, found: Detections) -> Detections:
    return found[share_inside(found.xyxy, photo.ignored) < 0.5] if len(photo.ignored) else found


class Matches:
    """Many photos' detections and objects in flat arrays, with their overlaps measured once."""

    def __init__(self, photos: Sequence[Photo], results: Sequence[Detections]) -> None:
        self.photos = photos
        self.results = results = list(map(outside_ignored, photos, results))
        self.class_names = results[0].class_names
        self.objects_in = np.array([len(photo.xyxy) for photo in photos])
        self.true_class_id = np.concatenate([photo.class_id for photo in photos])
        self.true_area = np.concatenate([photo.area for photo in photos])
        self.photo = np.repeat(np.arange(len(photos)), [len(found) for found in results])
        self.confidence = np.concatenate([found.confidence for found in results])
        self.class_id = np.concatenate([found.class_id for found in results])
        self.area = np.concatenate([areas(found.xyxy.astype(np.float64)) for found in results])
        self._in_crowd = np.concatenate(list(map(_in_crowds, photos, results)))
        self._by_confidence = np.argsort(-self.confidence, kind="stable")

        pairs, first_detection, first_object = [], 0, 0
        for photo, found in zip(photos, results):
            detection, truth, overlap = _pairs(found, photo.xyxy, photo.class_id)
            pairs.append((detection + first_detection, truth + first_object, overlap))
            first_detection += len(found)
            first_object += len(photo.xyxy)
        self._pairs = [np.concatenate(column) for column in zip(*pairs)]

    def judge(self, smallest: float = 0, largest: float = np.inf) -> Verdicts:
        """Objects of other areas, and their detections, count neither for nor against."""
        wanted = (self.true_area >= smallest) & (self.true_area <= largest)
        on_wanted, on_others = _take_turns(self._pairs, self.confidence, wanted)
        excused = on_others | self._in_crowd
        excused[(self.area < smallest) | (self.area > largest)] = _EVERY_THRESHOLD
        counted = on_wanted | (~excused & _EVERY_THRESHOLD)
        rows = self._by_confidence[counted[self._by_confidence] != 0]
        return Verdicts(rows, _unpack(on_wanted[rows]), _unpack(counted[rows]), wanted)


def match(found: Detections, true_xyxy: np.ndarray, true_class_id: np.ndarray) -> np.ndarray:
    """Whether each detection (row) is a hit at each IoU threshold (column)."""
    pairs = _pairs(found, true_xyxy, true_class_id)
    return _unpack(_take_turns(pairs, found.confidence, np.ones(len(true_xyxy), bool))[0])


def _pairs(found: Detections, true_xyxy: np.ndarray, true_class_id: np.ndarray) -> list[np.ndarray]:
    """Detections, the objects of their class that they might hit, and the overlaps."""
    pairs = overlapping_pairs(
        found.xyxy.astype(np.float64), true_xyxy.astype(np.float64), IOU_THRESHOLDS[0]
    )
    same_class = found.class_id[pairs[0]] == true_class_id[pairs[1]]
    return [column[same_class] for column in pairs]


def _in_crowds(photo: Photo, found: Detections) -> np.ndarray:
    if not len(photo.crowds):
        return np.zeros(len(found), int)
    xyxy = found.xyxy.astype(np.float64)
    inside = intersections(xyxy[:, None], photo.crowds) / np.maximum(areas(xyxy), 1e-9)[:, None]
    return _reached((inside * (found.class_id[:, None] == photo.crowd_class_id)).max(1))


def _reached(overlap: np.ndarray) -> np.ndarray:
    """A bit for each threshold, which lets one walk over the pairs settle all ten."""
    return (1 << np.searchsorted(IOU_THRESHOLDS, overlap, side="right")) - 1


def _unpack(bits: np.ndarray) -> np.ndarray:
    as_bytes = bits.astype("<u2").view(np.uint8).reshape(-1, 2)
    return np.unpackbits(as_bytes, 1, len(IOU_THRESHOLDS), bitorder="little").view(bool)


def _take_turns(
    pairs: Sequence[np.ndarray], confidence: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Each detection's hits on wanted objects, and on the others, as bits.

    In order of confidence, each detection takes the free object that it overlaps most, and an
    unwanted one only when no wanted one will do.
    """
    detection, truth, overlap = pairs
    order = np.lexsort((-truth, -overlap, ~wanted[truth], detection, -confidence[detection]))
    detection, truth = detection[order], truth[order]
    placed, taken, won = [0] * len(confidence), [0] * len(wanted), []
    for row, column, bits in zip(
        detection.tolist(), truth.tolist(), _reached(overlap[order]).tolist()
    ):
        free = bits & ~placed[row] & ~taken[column]
        placed[row] |= free
        taken[column] |= free
        won.append(free)
    slot = np.where(wanted[truth], detection, detection + len(confidence))
    return np.bincount(slot, np.array(won, float), 2 * len(confidence)).astype(int).reshape(2, -1)
