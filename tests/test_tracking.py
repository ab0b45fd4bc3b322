"""Ids and counts, on flights with known truth. CI runs this file on Python 3.8 too."""

import itertools
from collections import defaultdict

import cv2
import numpy as np
import pytest
from footage import MODEL, SIZE, use_blob_model
from support import detections, painted

from edgedet import Detector, EdgedetError
from edgedet.data.rendered import render_field
from edgedet.field.camera_motion import moved
from edgedet.field.tracking import Tracker

VEHICLES = ("car", "truck")


def squares(centres, side=10):
    centres = np.reshape(centres, (-1, 2))
    return np.hstack([centres - side / 2, centres + side / 2])


def assert_one_id_each(sightings, count):
    """Of pairs of true numbers and ids, a frame at a time."""
    ids = defaultdict(set)
    for objects, tracked in sightings:
        for number, tracker_id in zip(objects, tracked.tracker_id):
            ids[number].add(tracker_id)
    assert [len(each) for each in ids.values()] == [1] * count
    assert len(set.union(*ids.values())) == count


LAYOUTS = {
    "scattered": np.random.default_rng(0).uniform((300, 20), (1200, 460), (20, 2)),
    "in a row": [(300 + 40 * index, 200) for index in range(20)],
    "in a grid": list(itertools.product(range(300, 600, 60), range(100, 340, 60))),
    "one at a time": [(300 + 620 * index, 100 + 13 * index) for index in range(20)],
}


@pytest.mark.parametrize("with_frames", [True, False], ids=["frames", "boxes only"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_twenty_small_objects_keep_their_ids_while_the_camera_pans(layout, with_frames):
    centres, tracker, sightings = np.array(LAYOUTS[layout], float), Tracker(), []
    for shift in range(0, int(centres[:, 0].max()), 15):
        seen = centres - (shift, 0)
        in_view = np.flatnonzero((seen[:, 0] > 5) & (seen[:, 0] < 635))
        xyxy = squares(seen[in_view])
        frame = painted((640, 480), xyxy.astype(int)) if with_frames else None
        sightings.append((in_view, tracker.update(detections(xyxy), frame)))
    assert_one_id_each(sightings, 20)
    assert tracker.counts == {"thing": 20}


def test_ids_outlast_shaking_turning_dropped_frames_and_missed_boxes():
    ground, xyxy = render_field(3, (2000, 900))
    centres, random = (xyxy[:, :2] + xyxy[:, 2:]) / 2, np.random.default_rng(0)
    tracker, sightings = Tracker(), []
    for number in np.flatnonzero(random.uniform(size=50) > 0.3):
        middle = np.array([400 + 24 * number, 450]) + random.normal(0, 10, 2)
        motion = cv2.getRotationMatrix2D(middle.tolist(), 15 * np.sin(number / 8), 1 + number / 300)
        motion[:, 2] += (320, 240) - middle
        seen = moved(centres, motion) + random.normal(0, 0.7, centres.shape)
        found = ((seen > 0) & (seen < (640, 480))).all(1) & (random.uniform(size=len(seen)) > 0.15)
        frame = cv2.warpAffine(ground, motion, (640, 480))
        tracked = tracker.update(detections(squares(seen[found], 14)), frame, number=number)
        sightings.append((np.flatnonzero(found), tracked))
    times_seen = np.bincount(np.concatenate([objects for objects, _ in sightings]))
    assert_one_id_each(sightings, np.count_nonzero(times_seen))
    assert tracker.counts == {"thing": (times_seen >= 3).sum()} != {"thing": 0}


def test_two_walkers_keep_their_ids_as_they_cross(field):
    tracker, frame = Tracker(), field[0][:300, :400]
    paths = [[(100 + 5 * step, 150), (300 - 5 * step, 153)] for step in range(40)]
    results = [tracker.update(detections(squares(pair, 20)), frame) for pair in paths]
    assert_one_id_each([((0, 1), result) for result in results], 2)


def test_a_parked_car_keeps_its_id_as_it_drives_off_behind_a_tree(field):
    tracker, frame, sightings = Tracker(), field[0][:300, :900], []
    for number, x in enumerate(50 + np.cumsum(np.arange(-20, 60).clip(0, 30) * 0.4)):
        if not 60 <= number < 66:
            tracked = tracker.update(detections(squares((x, 150), 24)), frame, number=number)
            sightings.append(([0], tracked))
    assert_one_id_each(sightings, 1)


def test_jittering_boxes_that_enter_as_slivers_keep_their_ids(field):
    random, tracker, sightings = np.random.default_rng(0), Tracker(), []
    xyxy = squares(list(itertools.product(range(350, 700, 55), range(40, 300, 55))), 50)
    for shift in range(0, 700, 12):
        seen = (xyxy - (shift, 0, shift, 0) + random.normal(0, 3, xyxy.shape)).clip(0, 300)
        found = (seen[:, 2] - seen[:, 0] > 8) & (random.uniform(size=len(seen)) > 0.2)
        tracked = tracker.update(detections(seen[found]), field[0][:300, shift : shift + 300])
        sightings.append((np.flatnonzero(found), tracked))
    assert_one_id_each(sightings, len(xyxy))


@pytest.mark.parametrize("both_at_once", [False, True])
def test_a_vehicle_called_car_and_truck_by_turns_is_counted_once(both_at_once):
    tracker, box = Tracker(), (100, 100, 160, 130)
    for number in range(30):
        turn = [number % 2, 1 - number % 2][: 1 + both_at_once]
        confidence = [0.6 + 0.2 * turn[0], 0.3][: len(turn)]
        tracked = tracker.update(detections([box] * len(turn), confidence, turn, VEHICLES))
        assert tracked.tracker_id.tolist() == [1]
    assert tracked.class_name.tolist() == ["truck"]
    assert tracker.counts == {"car": 0, "truck": 1}


def test_a_flicker_is_not_counted_and_a_hidden_object_is_not_counted_again():
    tracker, steady = Tracker(), [(50, 50), (200, 80), (90, 300)]
    for number in range(80):
        flicker = [(400, 400)] * (number in (5, 6))
        hidden = [(300, 200)] * (not 20 <= number < 60)
        tracker.update(detections(squares(steady + flicker + hidden)))
    assert tracker.counts == {"thing": 4}


@pytest.mark.slow
def test_100000_short_tracks_are_all_counted_and_then_forgotten():
    tracker, remembered = Tracker(), []
    grid = np.array(list(itertools.product(range(0, 5000, 100), range(0, 4000, 100))))
    for turn in range(50):
        for _ in range(3):
            tracker.update(detections(squares(grid + 10_000 * turn)))
        for _ in range(16):
            tracker.update(detections([]))
        remembered.append(len(tracker.remembered))
    assert tracker.counts == {"thing": 100_000}
    assert remembered == [0] * 50


def test_misuse_is_an_error():
    with pytest.raises(EdgedetError, match="at least 1"):
        Tracker(least_sightings=0)
    tracker = Tracker()
    tracker.update(detections([]))
    with pytest.raises(EdgedetError, match="other classes"):
        tracker.update(detections([], names=VEHICLES))


def test_a_stream_tracks_and_counts(monkeypatch):
    use_blob_model(monkeypatch)
    corners = [(330 + 37 * index, 10 + 53 * index % 130) for index in range(20)]
    ground = painted((1400, SIZE[1]), [(x, y, x + 10, y + 10) for x, y in corners])
    frames = (ground[:, left : left + SIZE[0]] for left in range(0, 1080, 15))
    results = list(Detector(MODEL).stream(frames, track=True))
    assert [results[0].counts, results[-1].counts] == [{"thing": 0}, {"thing": 20}]
    assert len({number for each in results for number in each.tracker_id.tolist()}) == 20
    assert results[30][1:].tracker_id.tolist() == results[30].tracker_id[1:].tolist()
    assert results[30].frame is None
