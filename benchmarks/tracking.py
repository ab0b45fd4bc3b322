"""Our tracker against Roboflow's `trackers` and Norfair, on rendered flights with known truth.

    .venv/bin/pip install --no-deps trackers norfair filterpy
    .venv/bin/python benchmarks/tracking.py [--data GWHD_FOLDER]

A camera flies over a rendered field, or with --data over a mosaic of real photos. Every tracker
gets the same detector's boxes, and `trackers` scores them all. Exits with 1 if a peer's mean
IDF1 is above ours.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import norfair
import numpy as np
import trackers
from mosaic import mosaic
from norfair.camera_motion import MotionEstimator
from trackers.eval.clear import compute_clear_metrics
from trackers.eval.identity import compute_identity_metrics

from edgedet import Detections, Detector
from edgedet.boxes import areas, iou
from edgedet.cli.printing import print_table
from edgedet.data.formats import read_dataset
from edgedet.data.rendered import render_field
from edgedet.field.camera_motion import moved
from edgedet.field.tracking import Tracker

MODEL, OURS = "edgedet-n.wheat", "edgedet"
GROUND, VIEW = (6144, 2048), (1024, 768)
SIGHTINGS = 3
"""Every tracker's ids count once they have been seen this often."""
LOW_CONFIDENCE = 0.1
"""The peers' second stage wants weak boxes too."""
NORFAIR_PIXELS = 30
"""Its matching distance, under half a head."""

Update = Callable[[Detections, np.ndarray, int], Detections]


@dataclass(frozen=True)
class Flight:
    name: str
    speed: float
    """Pixels a frame."""
    shake: float
    turn: float
    """Degrees each way."""
    dropped: float = 0.0


FLIGHTS = [
    Flight("steady", speed=15, shake=1, turn=0),
    Flight("gusty", speed=30, shake=12, turn=15),
    Flight("fast, frames dropped", speed=50, shake=6, turn=8, dropped=0.4),
]


def fly(
    ground: np.ndarray, xyxy: np.ndarray, flight: Flight, seed: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Each frame's number and pixels, and the ids and boxes of what is at least half in view."""
    random = np.random.default_rng(seed)
    for number, along in enumerate(np.arange(700, GROUND[0] - 700, flight.speed)):
        centre = np.array([along, GROUND[1] / 2 + 200 * np.sin(along / 900)])
        centre += random.normal(0, flight.shake, 2)
        angle, zoom = flight.turn * np.sin(along / 500), 1 + 0.1 * np.sin(along / 700)
        motion = cv2.getRotationMatrix2D(centre.tolist(), angle, zoom)
        motion[:, 2] += np.divide(VIEW, 2) - centre
        if random.uniform() < flight.dropped:
            continue
        noise = random.integers(0, 8, (*VIEW[::-1], 3), np.uint8)
        frame = cv2.add(cv2.warpAffine(ground, motion, VIEW), noise)
        centres = moved((xyxy[:, :2] + xyxy[:, 2:]) / 2, motion)
        # A head is nearer an ellipse than a rectangle, so its box grows little as it turns.
        half = np.sqrt(((xyxy[:, 2:] - xyxy[:, :2]) / 2) ** 2 @ (motion[:, :2] ** 2).T)
        boxes = np.hstack([centres - half, centres + half])
        visible = boxes.clip(0, VIEW * 2)
        ids = np.flatnonzero(areas(visible) > areas(boxes) / 2)
        yield number, frame, ids, visible[ids]


def contenders(confidence: float) -> dict[str, Update]:
    """The peers' thresholds are set to the model's own, since their defaults would find little."""

    def ours(with_frames: bool) -> Update:
        tracker = Tracker()
        return lambda found, frame, number: tracker.update(
            found[found.confidence >= confidence], frame if with_frames else None, number=number
        )

    def peer(kind: Any, with_frames: bool) -> Update:
        tracker = kind(track_activation_threshold=confidence, high_conf_det_threshold=confidence)

        def update(found: Detections, frame: np.ndarray, number: int) -> Detections:
            pixels = frame if with_frames else None
            tracked = tracker.update(found.to_supervision(), pixels, timestamp=number / 30)
            return Detections.from_supervision(tracked[tracked.tracker_id >= 0], found.class_names)

        return update

    return {
        OURS: ours(with_frames=True),
        "edgedet, boxes only": ours(with_frames=False),
        "BoT-SORT": peer(trackers.BoTSORTTracker, with_frames=True),
        "ByteTrack": peer(trackers.ByteTrackTracker, with_frames=False),
        "Norfair": norfair_with_camera_motion(confidence),
    }


def norfair_with_camera_motion(confidence: float) -> Update:
    tracker = norfair.Tracker("euclidean", NORFAIR_PIXELS, initialization_delay=0)
    estimator = MotionEstimator()

    def update(found: Detections, frame: np.ndarray, _: int) -> Detections:
        found = found[found.confidence >= confidence]
        centres = (found.xyxy[:, :2] + found.xyxy[:, 2:]) / 2
        given = [norfair.Detection(centre[None]) for centre in centres]
        tracked = tracker.update(given, coord_transformations=estimator.update(frame))
        ids = {id(each.last_detection): each.id for each in tracked}
        numbers = np.array([ids.get(id(each), -1) for each in given])
        return replace(found, tracker_id=numbers)[numbers >= 0]

    return update


def counted(ids: list[np.ndarray]) -> int:
    return int((np.unique(np.concatenate(ids), return_counts=True)[1] >= SIGHTINGS).sum())


def measure(
    ground: np.ndarray, xyxy: np.ndarray, flight: Flight, seed: int
) -> list[dict[str, Any]]:
    detector = Detector(MODEL, confidence=LOW_CONFIDENCE)
    updates = contenders(detector.settings.confidence)
    truth: list[np.ndarray] = []
    records: dict[str, list[Any]] = {name: [] for name in updates}
    for number, frame, ids, boxes in fly(ground, xyxy, flight, seed):
        found = detector(frame)
        truth.append(ids)
        for name, update in updates.items():
            started = time.perf_counter()
            tracked = update(found, frame, number)
            spent = time.perf_counter() - started
            records[name].append((tracked.tracker_id, iou(boxes[:, None], tracked.xyxy), spent))
    rows = []
    for name, record in records.items():
        ids, overlaps, seconds = map(list, zip(*record))
        rows.append(
            {
                "flight": flight.name,
                "tracker": name,
                "idf1": compute_identity_metrics(truth, ids, overlaps)["IDF1"],
                "switches": compute_clear_metrics(truth, ids, overlaps)["IDSW"],
                "counted": counted(ids),
                "true": counted(truth),
                "ms": 1000 * np.median(seconds),
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a dataset of 1024 px photos")
    parser.add_argument("--seed", type=int, default=0, help="picks the ground and the gusts")
    arguments = parser.parse_args()
    if arguments.data:
        photos = read_dataset(arguments.data).scored[12 * arguments.seed :][:12]
        ground, xyxy = mosaic(photos, columns=6)
    else:
        ground, xyxy = render_field(arguments.seed, GROUND)
    by_flight = [measure(ground, xyxy, flight, arguments.seed) for flight in FLIGHTS]
    formats = {"idf1": ".3f", "switches": "d", "counted": "d", "true": "d", "ms": ".2f"}
    print_table(
        [row for rows in by_flight for row in rows], {"flight": "", "tracker": "", **formats}
    )
    by_tracker = zip(*by_flight)
    leader = max(by_tracker, key=lambda rows: sum(row["idf1"] for row in rows))[0]["tracker"]
    sys.exit(not leader.startswith(OURS))


if __name__ == "__main__":
    main()
