"""The objects being followed: a Kalman filter for each one's own motion, and its class votes."""

from __future__ import annotations

import numpy as np

from edgedet.boxes import neighbourhoods
from edgedet.field.camera_motion import moved

# Standard deviations in units of the object's side, so that they suit any height and lens.
_PLACING = 0.1
_CAMERA_DRIFT = 0.04
_FIRST_SPEED = 0.7
_ACCELERATION = 0.02
_LEAST_PLACING_PIXELS = 1.0

_GATE_DEVIATIONS = 4.0
_WIDEST_GATE_SIDES = 2.5
_SIZE_SPREAD = 0.25
_LARGEST_SIZE_RATIO = 3.0
_OTHER_CLASS_COST = 2.0


def new_tracks(count: int, classes: int) -> np.ndarray:
    """Rows of a structured array, since a field of wheat has hundreds in view."""
    return np.zeros(
        count,
        [
            ("id", np.int64),
            ("centre", float, 2),
            ("size", float, 2),
            ("velocity", float, 2),
            # The same along both axes.
            ("centre_variance", float),
            ("covariance", float),
            ("velocity_variance", float),
            ("votes", float, (classes,)),
            ("sightings", np.int64),
            ("missed", np.int64),
            ("first_frame", np.int64),
            ("last_frame", np.int64),
        ],
    )


def sides(sizes: np.ndarray) -> np.ndarray:
    return np.sqrt(sizes[:, 0] * sizes[:, 1])


def start(centres: np.ndarray, sizes: np.ndarray, classes: int) -> np.ndarray:
    tracks = new_tracks(len(centres), classes)
    tracks["centre"], tracks["size"] = centres, sizes
    tracks["centre_variance"] = _placing_variance(sizes)
    tracks["velocity_variance"] = (_FIRST_SPEED * sides(sizes)) ** 2
    return tracks


def predict(tracks: np.ndarray, camera: np.ndarray, steps: int) -> None:
    """Carry each track through the camera's motion, and through `steps` frames of its own."""
    tracks["velocity"] = tracks["velocity"] @ camera[:, :2].T
    tracks["centre"] = moved(tracks["centre"], camera) + steps * tracks["velocity"]
    tracks["size"] *= np.hypot(*camera[0, :2])
    area = sides(tracks["size"]) ** 2
    spread = steps * tracks["velocity_variance"]
    tracks["centre_variance"] += steps * (
        2 * tracks["covariance"] + spread + _CAMERA_DRIFT**2 * area
    )
    tracks["covariance"] += spread
    tracks["velocity_variance"] += steps * _ACCELERATION**2 * area


def correct(tracks: np.ndarray, rows: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> None:
    seen = tracks[rows]
    variance = _variance(seen, sizes)
    surprise = centres - seen["centre"]
    gain, velocity_gain = seen["centre_variance"] / variance, seen["covariance"] / variance
    seen["centre"] += gain[:, None] * surprise
    seen["velocity"] += velocity_gain[:, None] * surprise
    seen["velocity_variance"] -= velocity_gain * seen["covariance"]
    seen["covariance"] *= 1 - gain
    seen["centre_variance"] *= 1 - gain
    seen["size"] = (seen["size"] + sizes) / 2
    tracks[rows] = seen


def associate(
    tracks: np.ndarray, centres: np.ndarray, sizes: np.ndarray, class_id: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of tracks and of detections that belong together, likeliest pairs first."""
    track, detection = _within_reach(tracks, centres)
    near, sizes = tracks[track], sizes[detection]
    variance = _variance(near, sizes)
    deviations = ((centres[detection] - near["centre"]) ** 2).sum(1) / variance
    growth = np.abs(np.log(sides(sizes) / sides(near["size"])))
    # Twice the negative log likelihood, so a well-known track outbids a vague one.
    cost = deviations + 2 * np.log(variance) + (growth / _SIZE_SPREAD) ** 2
    cost += _OTHER_CLASS_COST * (near["votes"].argmax(1) != class_id[detection])
    # A box that the frame's edge cuts to a sliver still keeps one of its two sides.
    least_growth = np.abs(np.log(sizes / near["size"])).min(1)
    possible = (deviations < _GATE_DEVIATIONS**2) & (least_growth < np.log(_LARGEST_SIZE_RATIO))
    order = np.flatnonzero(possible)[np.argsort(cost[possible])]

    partner: dict[int, int] = {}
    taken = set()
    for row, column in zip(track[order].tolist(), detection[order].tolist()):
        if row not in partner and column not in taken:
            partner[row] = column
            taken.add(column)
    return np.fromiter(partner, np.intp), np.fromiter(partner.values(), np.intp)


def _within_reach(tracks: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    reach = _WIDEST_GATE_SIDES * tracks["size"].max(1, keepdims=True)
    gates = np.hstack([tracks["centre"] - reach, tracks["centre"] + reach])
    pairs = [(np.empty(0, np.intp), np.empty(0, np.intp))]
    for rows, columns in neighbourhoods(gates, np.tile(centres, 2)):
        (x, y), (left, top, right, bottom) = centres[columns].T, gates[rows].T[..., None]
        row, column = np.nonzero((x > left) & (x < right) & (y > top) & (y < bottom))
        pairs.append((rows[row], columns[column]))
    track, detection = map(np.concatenate, zip(*pairs))
    return track, detection


def _placing_variance(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(_PLACING * sides(sizes), _LEAST_PLACING_PIXELS) ** 2


def _variance(tracks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A box that grows on one side, as on entering the frame, moves its centre half as far."""
    regrowth = (((sizes - tracks["size"]) / 2) ** 2).sum(1)
    return tracks["centre_variance"] + _placing_variance(sizes) + regrowth
