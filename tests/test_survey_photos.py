"""`edgedet survey` on a flight's photos."""

import shutil

import numpy as np
import pytest
import shapely
import surveys
from flights import at, metres_from, write_photo
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import Base
from shapely import affinity
from support import settings
from surveys import (
    assert_each_found_once,
    fly,
    grid,
    ring,
    spotted,
    write_plots,
)

from edgedet import photo_pose
from edgedet.field.survey.ownership import share_out

survey, quick_survey = surveys.survey, surveys.quick_survey

# Two lines flown in opposite directions, with 32 m by 24 m in each photo.
STATIONS = [
    (east, north, heading) for east, heading in ((0, 4), (11, 181)) for north in (0, 6, 12, 18)
]
OBJECTS = grid((3200, 3600), 160) / 100 - (10, 9)


@pytest.fixture
def flight(tmp_path):
    return fly(tmp_path / "flight", OBJECTS, STATIONS)


def test_overlapping_photos_count_each_object_once(survey, flight, tmp_path):
    plots = write_plots(tmp_path / "p.json", {"a": np.column_stack(at(*ring(-2, -1, 14, 15).T))})
    run = survey(flight, "--plots", plots)
    assert_each_found_once(metres_from(run.places), OBJECTS, 0.08)
    (plot,) = run.json["plots"]
    assert (plot["count"], plot["coverage"]) == (100, 1)
    assert plot["density_per_m2"] == pytest.approx(100 / 256, rel=1e-4)
    assert len({each["file"] for each in run.objects}) == len(STATIONS)
    assert "flat ground" in (tmp_path / "out/report.html").read_text("utf-8")


def test_only_a_photos_own_ground_is_searched(quick_survey, tmp_path):
    stations = [(east, north, 0) for east in range(0, 20, 4) for north in range(0, 15, 3)]
    quick_survey(fly(tmp_path / "alone", OBJECTS[:1], stations[:1]))
    tiles_in_a_whole_photo = quick_survey.tiles
    quick_survey(fly(tmp_path / "dense", OBJECTS[:1], stations))
    assert 0 < quick_survey.tiles < len(stations) * tiles_in_a_whole_photo / 2


@given(
    st.lists(
        st.tuples(*[st.integers(0, 6)] * 2, st.sampled_from([0, 37, 90]), st.integers(1, 5)),
        min_size=1,
        max_size=9,
    )
)
def test_ground_goes_to_the_nearest_photo_that_sees_it(photos):
    footprints = [
        affinity.rotate(shapely.box(x - half, y - half / 2, x + half, y + half / 2), turn)
        for x, y, turn, half in photos
    ]
    centres = np.array([photo[:2] for photo in photos], float)
    shares = share_out(footprints, centres)
    assert shapely.area(shares).sum() == pytest.approx(shapely.union_all(footprints).area)
    points = np.random.default_rng(0).uniform(-4, 10, (300, 2))
    sees, owns = (
        np.array([shapely.contains_xy(s, points) for s in each]) for each in (footprints, shares)
    )
    nearest = np.where(sees, np.linalg.norm(points - centres[:, None], axis=2), np.inf).argmin(0)
    assert (owns == sees & (np.arange(len(photos))[:, None] == nearest)).all()


def test_case_30_area_is_taken_at_the_top_of_the_crop(quick_survey, tmp_path):
    heads = np.array([(1.5, 1.0), (-0.5, 0.2)])
    folder = fly(tmp_path / "low", heads, [(0, 0, 0)], height=3, above_soil=0.9)
    soil, crop = quick_survey(folder), quick_survey(folder, "--crop-height", 0.9)
    assert soil.json["covered_m2"] == pytest.approx(6 * 4.5, rel=1e-4)
    assert crop.json["covered_m2"] / soil.json["covered_m2"] == pytest.approx(0.49, rel=1e-4)
    assert crop.json["density_per_m2"] == pytest.approx(2 / (4.2 * 3.15), rel=1e-4)
    assert_each_found_once(metres_from(crop.places), heads, 0.01)
    assert quick_survey(folder, "--crop-height", 90).failed_with("not above the crop")


def test_bad_photos_are_listed_and_their_ground_goes_to_neighbours(quick_survey, flight):
    blank = spotted((640, 480), [])
    cut = flight / "DJI_0002.JPG"
    cut.write_bytes(cut.read_bytes()[:3000])
    shutil.copy(flight / "DJI_0001.JPG", flight / "DJI_0001 copy.JPG")
    (flight / "empty.jpg").touch()
    write_photo(flight / "indoors.jpg", blank, None)
    write_photo(flight / "sunset.jpg", blank, GimbalPitchDegree=-20)
    write_photo(flight / "thermal.jpg", blank, at(3, 3), ImageSource="InfraredCamera")
    run = quick_survey(flight, output="flight/out")
    assert_each_found_once(metres_from(run.places), OBJECTS, 0.08)
    causes = ["cannot be decoded", "empty", "no GPS position", "horizon", "thermal or"]
    assert len(run.json["skipped"]) == len(causes)
    for item, cause in zip(run.json["skipped"], causes):
        assert cause in item["reason"]
        assert item["reason"] in run.err

    again = quick_survey(flight, output="flight/out")
    assert (again.objects, again.json["skipped"]) == (run.objects, run.json["skipped"])
    assert quick_survey.tiles == 0


def test_a_folder_without_a_usable_photo_fails(quick_survey, tmp_path):
    for name in "ab":
        write_photo(tmp_path / f"bare/{name}.jpg", spotted((64, 48), []), RelativeAltitude=None)
    assert quick_survey("bare").failed_with("No photo", "a.jpg has no height", "b.jpg", "--height")
    assert quick_survey("bare", "--height", 8).json["covered_m2"] == pytest.approx(192, rel=1e-4)
    assert quick_survey("nowhere").failed_with("does not exist")


def test_tilted_photos_through_a_distorting_lens_count_each_object_once(quick_survey, tmp_path):
    lens = {"DewarpFlag": 0, "DewarpData": "2018-09-04;600,600,0,0,-0.268,0.113,0,0,-0.034"}
    objects, size = grid((1600, 2000), 200) / 100 - (6, 0), (900, 600)
    for number, (east, north) in enumerate([(0, 0), (4, 1), (1, 5), (5, 6)]):
        tags = {"GimbalPitchDegree": -70, "RelativeAltitude": 20, **lens}
        path = write_photo(
            tmp_path / f"tilted/{number}.jpg", spotted(size, []), at(east, north), **tags
        )
        pixels = photo_pose(path).project(np.column_stack(at(*objects.T)), size)
        write_photo(path, spotted(size, pixels), at(east, north), **tags)
    assert_each_found_once(metres_from(quick_survey("tilted").places), objects, 0.1)


def test_an_object_size_in_metres_suits_each_photos_height(quick_survey, tmp_path):
    fly(tmp_path / "flight/low", np.array([(1.0, 1.0)]), [(0, 0, 0)], height=4)
    fly(tmp_path / "flight/high", np.array([(91.0, 1.0)]), [(90, 0, 0)], height=16)
    run = quick_survey("flight", "--object-size", 1.5)
    assert_each_found_once(metres_from(run.places), np.array([(1, 1), (91, 1)]), 0.06)
    assert "Pixels range from 12.5 mm" in run.err
    assert (
        "too coarse" in quick_survey("flight", "--object-size", 0.15).json["skipped"][0]["reason"]
    )


def test_flights_of_different_days_are_remarked_on(quick_survey, tmp_path):
    for number, moment in enumerate(["06:01 09:00:00", "06:01 17:00:00", "07:15 09:00:00"]):
        exif = {Base.DateTimeOriginal: f"2026:{moment}"}
        write_photo(tmp_path / f"season/{number}.jpg", spotted((64, 48), []), exif=exif)
        assert ("2 days, 2026-06-01 to 2026-07-15" in quick_survey("season").err) == (number == 2)


def test_shrinking_for_a_model_without_a_scale_is_remarked_on(quick_survey, flight):
    quick_survey.settings = settings(size=(256, 256))
    assert "Give --object-size or --tile" in quick_survey(flight).err
    assert not quick_survey(flight, "--tile").json["notes"]


def test_real_photos_that_were_turned_in_a_viewer_are_caught(quick_survey, shared):
    quick_survey.settings = settings(size=(256, 256), scale=0.1, class_names=("a", "b", "c"))
    run = quick_survey(shared / "data/dji")
    assert run.json["photos"] == 2
    assert run.json["gap_between_photos_m"] > 25
    assert "--yaw-offset 180" in run.err
    assert quick_survey(shared / "data/dji", "--yaw-offset", 180).json["gap_between_photos_m"] < 3
