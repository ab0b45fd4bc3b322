"""How far apart overlapping photos place the same ground: a measured check of their tags."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence, Tuple

import cv2
import numpy as np
import shapely

from edgedet.errors import EdgedetError
from edgedet.field.pose import Pose
from edgedet.field.survey.ground import Ground
from edgedet.sources.images import read_preview

Shot = Tuple[Path, Pose, Tuple[int, int]]

_PAIRS = 5
_PREVIEW_SIDE = 800
_LEAST_MATCHES = 20
_USUAL_GAP_METRES = 5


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
    for first, second in sorted(pairs):
        pair = shots[first], shots[second]
        matched = _matches(pair)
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


def _matches(pair: Sequence[Shot]) -> np.ndarray | None:
    """For each of the two photos, rows of (x, y) as shares of its size."""
    try:
        previews = [read_preview(path, _PREVIEW_SIDE) for path, _, _ in pair]
    except EdgedetError:  # a photo that owns no ground has not been decoded before
        return None
    finder = cv2.ORB.create(1500)
    points, descriptions = zip(*(finder.detectAndCompute(preview, None) for preview in previews))
    if min(map(len, points)) < _LEAST_MATCHES:
        return None
    ranked = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptions[0], descriptions[1], k=2)
    clear = [best for best, second in ranked if best.distance < 0.8 * second.distance]
    if len(clear) < _LEAST_MATCHES:
        return None
    pixels = np.array([(points[0][m.queryIdx].pt, points[1][m.trainIdx].pt) for m in clear])
    consistent = cv2.findHomography(pixels[:, 0], pixels[:, 1], cv2.RANSAC, 4)[1].ravel() > 0
    if consistent.sum() < _LEAST_MATCHES:
        return None
    return (pixels[consistent] / [preview.shape[1::-1] for preview in previews]).swapaxes(0, 1)


def _gap(pair: Sequence[Shot], matched: np.ndarray, ground: Ground) -> float:
    first, second = (
        ground.from_degrees(pose.locate(points * size, size))
        for (_, pose, size), points in zip(pair, matched)
    )
    return float(np.median(np.linalg.norm(first - second, axis=1)))
