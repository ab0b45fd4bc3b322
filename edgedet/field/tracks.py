"""The objects being followed, and which detection belongs to which.

Each is expected in two places: where it was on the ground, and where a Kalman filter of its own
motion puts it. A filter alone takes the jitter of a plant's box for speed, and wanders off.
"""

from __future__ import annotations

import numpy as np

from edgedet.boxes import neighbourhoods
from edgedet.field.camera_motion import moved

# Standard deviations in units of the object's side, so that they suit any height and lens.
_PLACING = 0.1
_CAMERA_DRIFT = 0.03
_FIRST_SPEED = 0.35
_ACCELERATION = 0.02
_LEAST_PLACING_PIXELS = 1.0

_WIDEST_GATE_SIDES = 2.0
_SIZE_SPREAD = 0.3
_LARGEST_SIZE_RATIO = 2.5
_WELL_KNOWN_SIGHTINGS = 10

# Costs are twice a negative log likelihood.
_NEW_OBJECT_COST = 18.0
_OTHER_CLASS_COST = 2.0
_FIRST_RESTLESSNESS = -2.0
_MOST_RESTLESSNESS = 8.0


def new_tracks(count: int, classes: int) -> np.ndarray:
    """Rows of a structured array, since a field of wheat has hundreds in view."""
    return np.zeros(
        count,
        [
            ("id", np.int64),
            ("size", float, 2),
            ("resting_centre", float, 2),
            ("centre", float, 2),
            ("velocity", float, 2),
            # The same along both axes.
            ("centre_variance", float),
            ("covariance", float),
            ("velocity_variance", float),
            # The evidence that it moves; below 0, that it rests.
            ("restlessness", float),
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
    tracks["centre"] = tracks["resting_centre"] = centres
    tracks["size"], tracks["restlessness"] = sizes, _FIRST_RESTLESSNESS
    tracks["centre_variance"] = _placing_variance(sizes)
    tracks["velocity_variance"] = (_FIRST_SPEED * sides(sizes)) ** 2
    return tracks


def expected_centres(tracks: np.ndarray, steps: int = 0) -> np.ndarray:
    """The likelier of each track's two places, this many frames on."""
    moving = tracks["centre"] + steps * tracks["velocity"]
    return np.where(tracks["restlessness"][:, None] > 0, moving, tracks["resting_centre"])


def predict(tracks: np.ndarray, camera: np.ndarray, steps: int) -> None:
    """Carry each track through the camera's motion, and through `steps` frames of its own."""
    tracks["resting_centre"] = moved(tracks["resting_centre"], camera)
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
    resting, moving = _costs(seen, centres, sizes)
    evidence = seen["restlessness"] + resting - moving
    seen["restlessness"] = evidence.clip(-_MOST_RESTLESSNESS, _MOST_RESTLESSNESS)

    resting_surprise, surprise = _surprises(seen, centres, sizes)
    seen["resting_centre"] = centres - resting_surprise / 2
    variance = seen["centre_variance"] + _placing_variance(sizes)
    gain, velocity_gain = seen["centre_variance"] / variance, seen["covariance"] / variance
    seen["centre"] = centres - (1 - gain[:, None]) * surprise
    seen["velocity"] += velocity_gain[:, None] * surprise
    seen["velocity_variance"] -= velocity_gain * seen["covariance"]
    seen["covariance"] *= 1 - gain
    seen["centre_variance"] *= 1 - gain
    seen["size"] = sizes
    tracks[rows] = seen


def associate(
    tracks: np.ndarray, centres: np.ndarray, sizes: np.ndarray, class_id: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of tracks and of detections that belong together, likeliest pairs first."""
    track, detection = _within_reach(tracks, centres)
    near, sizes = tracks[track], sizes[detection]
    costs = _costs(near, centres[detection], sizes)
    costs += np.maximum([near["restlessness"], -near["restlessness"]], 0)
    costs[costs > _NEW_OBJECT_COST] = np.inf
    # What rested and then went unseen has not run off.
    costs[1, (near["restlessness"] < _FIRST_RESTLESSNESS) & (near["missed"] > 0)] = np.inf

    growth = np.abs(np.log(sizes / near["size"]))
    cost = costs.min(0) + ((growth / _SIZE_SPREAD) ** 2).sum(1)
    # A track that is often seen, and was seen lately, outbids one that a stray box started.
    cost += 2 * np.log((1 + near["missed"]) / np.minimum(near["sightings"], _WELL_KNOWN_SIGHTINGS))
    cost += _OTHER_CLASS_COST * (near["votes"].argmax(1) != class_id[detection])
    # A box that the frame's edge cuts to a sliver stays in place, and keeps one of its sides.
    in_place = _nested(centres[detection] - expected_centres(near), sizes, near["size"]).all(1)
    change = np.where(in_place, growth.min(1), growth.max(1))
    possible = np.isfinite(cost) & (change < np.log(_LARGEST_SIZE_RATIO))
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
    expected = expected_centres(tracks)
    gates = np.hstack([expected - reach, expected + reach])
    pairs = [(np.empty(0, np.intp), np.empty(0, np.intp))]
    for rows, columns in neighbourhoods(gates, np.tile(centres, 2)):
        (x, y), (left, top, right, bottom) = centres[columns].T, gates[rows].T[..., None]
        row, column = np.nonzero((x > left) & (x < right) & (y > top) & (y < bottom))
        pairs.append((rows[row], columns[column]))
    track, detection = map(np.concatenate, zip(*pairs))
    return track, detection


def _costs(tracks: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A row for resting and a row for moving."""
    placing = _placing_variance(np.maximum(sizes, tracks["size"]))
    drift = (1 + tracks["missed"]) * (_CAMERA_DRIFT * sides(tracks["size"])) ** 2
    spread = tracks["centre_variance"]
    variances = placing + np.stack([np.minimum(placing + drift, spread), spread])
    deviations = (_surprises(tracks, centres, sizes) ** 2).sum(2) / variances
    return deviations + 2 * np.log(variances / placing)


def _surprises(tracks: np.ndarray, centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Offsets from the two places, less what growth on one side explains, as on entering."""
    offsets = centres - np.stack([tracks["resting_centre"], tracks["centre"]])
    slack = _nested(offsets, sizes, tracks["size"]) * np.abs(sizes - tracks["size"]) / 2
    return offsets - offsets.clip(-slack, slack)


def _nested(offsets: np.ndarray, sizes: np.ndarray, other_sizes: np.ndarray) -> np.ndarray:
    """Along each axis, whether the larger of two boxes holds the other's centre."""
    return 2 * np.abs(offsets) < np.maximum(sizes, other_sizes)


def _placing_variance(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(_PLACING * sides(sizes), _LEAST_PLACING_PIXELS) ** 2
