"""Sharing the ground among overlapping photos, so that nothing is counted twice."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import shapely

from edgedet.field.survey.ground import areas_only

_LEAST_SQUARE_METRES = 1e-6
_SAME_SPOT_METRES = 1e-6


def share_out(
    footprints: Sequence[shapely.Geometry], centres: np.ndarray
) -> list[shapely.Geometry]:
    """Each point goes to the nearest centre among the photos that see it; in a tie, the first."""
    tree = shapely.STRtree(footprints)
    shares = []
    for index, (share, centre) in enumerate(zip(footprints, centres)):
        rivals = tree.query(share)
        rivals = rivals[rivals != index]
        distances = np.linalg.norm(centres[rivals] - centre, axis=1)
        for distance, rival in sorted(zip(distances, rivals)):
            reach = np.linalg.norm(shapely.get_coordinates(share) - centre, axis=1).max(initial=0)
            if distance >= 2 * reach:  # this rival, and all further ones, are nearer to none of it
                break
            if distance > _SAME_SPOT_METRES:
                share -= areas_only(footprints[rival] & _nearer_to(centres[rival], centre, reach))
            elif rival < index:
                share -= footprints[rival]
            share = _without_slivers(share)
        shares.append(share)
    return shares


def _nearer_to(rival: np.ndarray, centre: np.ndarray, reach: float) -> shapely.Geometry:
    """The rival's side of the line midway between the two, out to well past `reach`."""
    away = (rival - centre) * 2 * reach / np.linalg.norm(rival - centre)
    along, middle = np.array([-away[1], away[0]]), (rival + centre) / 2
    return shapely.polygons(middle + np.array([along, along + away, away - along, -along]))


def _without_slivers(shape: shapely.Geometry) -> shapely.Geometry:
    parts = shapely.get_parts(shape)
    return shapely.multipolygons([None, *parts[shapely.area(parts) > _LEAST_SQUARE_METRES]])
