"""How far apart overlapping photos place the same ground: a measured check of their tags."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple, Sequence, Tuple

import cv2
import numpy as np
import shapely

from edgedet.errors import EdgedetError
from edgedet.field.pose import Pose
from edgedet.field.survey.ground import Ground
from edgedet.parallel import map_ahead
from edgedet.sources.images import read_preview

Shot = Tuple[Path, Pose, Tuple[int, int]]

_PAIRS = 5
_PREVIEW_SIDE = 800
_LEAST_MATCHES = 20
_USUAL_GAP_METRES = 5


class _Features(NamedTuple):
    points: np.ndarray
    descriptions: np.ndarray
    size: tuple[int, ...]


def check_agreement(
    shots: Sequence[Shot], footprints: Sequence[shapely.Geometry], ground: Ground
) -> tuple[float | None, list[str]]:
    """The median gap in metres over a few pairs, or None if none match; and any warnings."""
    tree, pairs = shapely.STRtree(footprints), set()
    for index in np.linspace(0, len(shots) - 1, _PAIRS).round().astype(int).tolist():
        others = [other for other in tree.query(footprints[index]).tolist() if other != index]
        if others:
            overlaps = shapely.area(
                shapely.intersection(footprints[index], tree.geometries[others])
            )
            pairs.add(tuple(sorted([index, others[overlaps.argmax()]])))
    gaps, doubts = [], []
    paths = sorted({shots[index][0] for pair in pairs for index in pair})
    features = dict(zip(paths, map_ahead(_features, paths)))
    for first, second in sorted(pairs):
        pair = shots[first], shots[second]
        matched = _matches(features[pair[0][0]], features[pair[1][0]])
        if matched is None:
            continue
        gap, turned = (_gap(pair, points, ground) for points in (matched, 1 - matched))
        gaps.append(gap)
        if gap > _USUAL_GAP_METRES:
            doubts.append(
                f"{pair[0][0].name} and {pair[1][0].name} place the same ground {gap:.1f} m apart. "
                + (
                    f"Turned upside down they agree to {turned:.1f} m: use the photos as the "
                    "drone wrote them, or give --yaw-offset 180."
                    if turned < gap / 3
                    else "Check the height above the field, and that the photos are unedited."
                )
            )
    return round(float(np.median(gaps)), 2) if gaps else None, doubts


def _features(path: Path) -> _Features | None:
    try:
        preview = read_preview(path, _PREVIEW_SIDE)
    except EdgedetError:  # a photo that owns no ground has not been decoded before
        return None
    points, descriptions = cv2.ORB.create(1500).detectAndCompute(preview, None)
    if len(points) < _LEAST_MATCHES:
        return None
    return _Features(np.array([point.pt for point in points]), descriptions, preview.shape[1::-1])


def _matches(first: _Features | None, second: _Features | None) -> np.ndarray | None:
    """For each of the two photos, rows of (x, y) as shares of its size."""
    if first is None or second is None:
        return None
    ranked = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(first.descriptions, second.descriptions, k=2)
    clear = [best for best, next_best in ranked if best.distance < 0.8 * next_best.distance]
    if len(clear) < _LEAST_MATCHES:
        return None
    pixels = np.array([(first.points[m.queryIdx], second.points[m.trainIdx]) for m in clear])
    consistent = cv2.findHomography(pixels[:, 0], pixels[:, 1], cv2.RANSAC, 4)[1].ravel() > 0
    if consistent.sum() < _LEAST_MATCHES:
        return None
    return (pixels[consistent] / [first.size, second.size]).swapaxes(0, 1)


def _gap(pair: Sequence[Shot], matched: np.ndarray, ground: Ground) -> float:
    first, second = (
        ground.from_degrees(pose.locate(points * size, size))
        for (_, pose, size), points in zip(pair, matched)
    )
    return float(np.median(np.linalg.norm(first - second, axis=1)))
