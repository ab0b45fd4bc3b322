"""Poses, and DJI's photo tags and subtitles."""

import contextlib
import json
import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from flights import HOME, metres_from, write_photo
from hypothesis import given
from hypothesis import strategies as st
from PIL.ExifTags import Base
from support import detections

from edgedet import EdgedetError, Pose, Telemetry, photo_pose
from edgedet.field.dji import lens
from edgedet.sources.images import read_image

SIZE = (4000, 3000)
BLANK = np.zeros((30, 40, 3), np.uint8)
UNCALIBRATED = {"CalibratedFocalLength": None, "CalibratedOpticalCenterX": None}
P4_RTK_LENS = (-0.268152, 0.113388, -0.0339561)


def pose(**changes):
    plain = {"height": 100, "yaw": 0, "pitch": -90, "field_of_view": 90}
    return Pose(**{"longitude": HOME[0], "latitude": HOME[1], **plain, **changes})


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, (50, 0)),
        ({"GimbalYawDegree": 90, "FlightYawDegree": 90}, (0, -50)),
        ({"GimbalRollDegree": "+180.00"}, (-50, 0)),
        ({"GimbalYawDegree": "+90.00", "FlightYawDegree": 0}, (0, -50)),
    ],
)
@pytest.mark.parametrize("as_elements", [False, True])
def test_cases_28_and_40_a_pixel_of_a_nadir_photo(tmp_path, tags, expected, as_elements):
    path = write_photo(tmp_path / "a.jpg", BLANK, as_elements=as_elements, **tags)
    place = photo_pose(path).locate(detections([2990, 1490, 3010, 1510]), SIZE)
    np.testing.assert_allclose(metres_from(place), [expected], atol=0.002)


@given(
    st.floats(-75, 75),
    st.sampled_from([-180, -91.9, 0, 179.9999]),
    st.floats(-180, 180),
    st.floats(-110, -65),
    st.floats(-180, 180),
    st.sampled_from([(), P4_RTK_LENS]),
)
def test_positions_agree_with_opencv_and_pyproj(latitude, longitude, yaw, pitch, roll, lens):
    camera = pose(
        latitude=latitude, longitude=longitude, yaw=yaw, pitch=pitch, roll=roll, distortion=lens
    )
    ground = np.random.default_rng(0).uniform(-25, 25, (20, 2))
    about_down, about_east, about_north = (
        cv2.Rodrigues(np.radians(turn))[0] for turn in ([0, 0, yaw], [0, pitch, 0], [roll, 0, 0])
    )
    forward_right_down = (
        np.column_stack([ground[:, ::-1], np.full(20, 100)]) @ about_down @ about_east @ about_north
    )
    k1, k2, k3 = lens or (0, 0, 0)
    pixels = cv2.projectPoints(
        np.ascontiguousarray(forward_right_down[:, [1, 2, 0]]),
        np.zeros(3),
        np.zeros(3),
        np.array([[2000, 0, 2000], [0, 2000, 1500], [0, 0, 1.0]]),
        np.array([k1, k2, 0, 0, k3], float),
    )[0].reshape(-1, 2)
    places = camera.locate(pixels, SIZE)
    assert np.abs(places[:, 0]).max() <= 180
    np.testing.assert_allclose(metres_from(places, (longitude, latitude)), ground, atol=0.002)
    np.testing.assert_allclose(camera.project(places, SIZE), pixels, atol=1e-3)


def test_the_sky_and_the_far_distance_have_no_position():
    places = pose(pitch=0).locate([(2000, 0), (2000, 1500), (2000, 1800), (2000, 2500)], SIZE)
    assert np.isnan(places[:3]).all()
    np.testing.assert_allclose(metres_from(places[3]), [(0, 200)], atol=0.01)
    assert pose().locate(detections([]), SIZE).shape == (0, 2)


@pytest.mark.parametrize(
    "fault",
    [
        {"height": 0},
        {"height": None},
        {"latitude": 468400000},
        {"yaw": np.nan},
        {"field_of_view": 0},
    ],
)
def test_an_impossible_pose_is_refused(fault):
    with pytest.raises(EdgedetError, match=next(iter(fault))):
        pose(**fault)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"place": None}, "no GPS position"),
        ({"place": (0, 0)}, "no GPS position"),
        ({"GpsStatus": "Invalid"}, "no GPS position"),
        ({"RelativeAltitude": None, "AbsoluteAltitude": 198}, "no height"),
        ({"RelativeAltitude": "-3.0"}, "-3 m"),
        ({"GimbalYawDegree": None}, "no gimbal yaw"),
        ({"GimbalPitchDegree": "nan"}, "no gimbal pitch"),
        (UNCALIBRATED, "no field of view"),
        ({"exif": {Base.DigitalZoomRatio: 2.0}}, "no field of view"),
        ({"exif": {Base.Orientation: 2}}, "mirrored"),
    ],
)
def test_a_missing_tag_is_named_and_never_guessed(tmp_path, changes, words):
    with pytest.raises(EdgedetError, match=f"a.jpg.*{words}"):
        photo_pose(write_photo(tmp_path / "a.jpg", BLANK, **changes))


def test_the_user_can_state_what_tags_lack(tmp_path):
    path = write_photo(tmp_path / "a.jpg", BLANK, RelativeAltitude=None)
    assert photo_pose(path, height=12).height == 12
    with pytest.raises(EdgedetError, match="Did you mean 'height'"):
        photo_pose(path, hieght=12)


@pytest.mark.parametrize(
    ("size", "equivalent", "focal_pixels"),
    [
        ((4000, 3000), 20, 3.61 / 6.17 * 4000),  # Phantom 3: the lens over the sensor's width
        ((4000, 2250), 20, 3.61 / 6.17 * 4000),
        ((5472, 3648), 24, 8.8 / 13.2 * 5472),  # Phantom 4 Pro, and its two crops
        ((5472, 3078), 24, 8.8 / 13.2 * 5472),
        ((4864, 3648), 24, 8.8 / 13.2 * 5472),
    ],
)
def test_the_equivalent_focal_length_suits_the_sensor(size, equivalent, focal_pixels):
    assert lens.focal_pixels(equivalent, size) == pytest.approx(focal_pixels, rel=0.015)


@pytest.mark.parametrize(("flag", "lens"), [(0, P4_RTK_LENS), (1, ())])
def test_factory_distortion_applies_unless_the_drone_removed_it(tmp_path, flag, lens):
    terms = " 2018-09-04;20.0,20.0,0.1,0.1,{},{},0.00004,0.00001,{}".format(*P4_RTK_LENS)
    path = write_photo(tmp_path / "a.jpg", BLANK, DewarpFlag=flag, DewarpData=terms)
    assert photo_pose(path).distortion == lens


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_turning_a_photo_in_a_viewer_moves_nothing(tmp_path, orientation):
    image = BLANK.copy()
    image[9:12, 29:32] = 255
    path = write_photo(tmp_path / "a.jpg", image, exif={Base.Orientation: orientation})
    upright = read_image(path)
    spot = np.argwhere(upright[..., 0] > 128).mean(0)[::-1] + 0.5
    place = photo_pose(path).locate(spot, upright.shape[1::-1])
    np.testing.assert_allclose(metres_from(place), [(52.5, 22.5)], atol=0.01)


@given(st.lists(st.tuples(st.integers(0, 760), st.integers(0, 255)), min_size=1, max_size=6))
@pytest.mark.filterwarnings("ignore")
def test_damaged_photo_tags_give_a_pose_or_a_message(tmp_path_factory, damage):
    path = write_photo(tmp_path_factory.getbasetemp() / "damaged.jpg", BLANK)
    content = bytearray(path.read_bytes())
    for position, value in damage:
        content[position] = value
    path.write_bytes(content)
    with contextlib.suppress(EdgedetError):
        assert photo_pose(path).locate([(20, 15)], (40, 30)).shape == (1, 2)


def test_features_in_two_real_photos_land_within_metres(shared, caplog):
    paths = sorted((shared / "data/dji").glob("DJI_*.JPG"))
    images = [cv2.imread(str(path), cv2.IMREAD_REDUCED_GRAYSCALE_4) for path in paths]
    points, described = zip(*(cv2.SIFT_create(3000).detectAndCompute(i, None) for i in images))
    matches = cv2.BFMatcher().knnMatch(*described, k=2)
    pairs = [(a.queryIdx, a.trainIdx) for a, b in matches if a.distance < 0.6 * b.distance]
    # Their owner turned both upside down in a viewer, which left the tags alone.
    first, second = (
        metres_from(photo_pose(path, roll=180).locate([found[i].pt for i in rows], (1000, 562.5)))
        for path, found, rows in zip(paths, points, zip(*pairs))
    )
    gap = np.median(np.linalg.norm(first - second, axis=1))
    assert "saved again by Microsoft Windows Photo Viewer" in caplog.text
    assert len(pairs) > 50
    assert gap < 4


MODERN = (
    '<font size="28">FrameCnt: 1\n[focal_len: 24.00] [dzoom_ratio: 1.00] [latitude: {}] '
    "[longitude: {}] [rel_alt: {} abs_alt: 607.273] [gb_yaw: {} gb_pitch: -63.1 "
    "gb_roll: 0.0]</font>"
)


def subtitles(*texts):
    cue = "{1}\n00:00:{0:02},000 --> 00:00:{1:02},000\n{2}\n\n"
    return "".join(cue.format(second, second + 1, text) for second, text in enumerate(texts))


def telemetry(folder, text, **stated):
    (folder / "a.srt").write_bytes(text.encode())
    return Telemetry(folder / "a.srt", **stated)


@pytest.mark.parametrize("resave", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_poses_between_subtitles_turn_the_short_way(tmp_path, resave):
    text = subtitles(
        MODERN.format(18.5, 179.9999, 70, 170), MODERN.format(18.6, -179.9997, 80, -160)
    )
    between = telemetry(tmp_path, resave(text)).pose_at(0.5)
    assert (between.latitude, between.longitude, between.height, between.yaw) == pytest.approx(
        (18.55, -179.9999, 75, -175), abs=1e-7
    )
    assert (between.pitch, between.field_of_view) == pytest.approx((-63.1, 71.6), abs=0.1)


def test_moments_without_a_fix_or_a_record_have_no_position(tmp_path):
    text = subtitles(MODERN.format(18.5, 73.7, 70, 0), MODERN.format("0.000000", "0.000000", 70, 0))
    flight = telemetry(tmp_path, text)
    flight.check()
    assert flight.position_at(0.9) == (73.7, 18.5)
    for seconds, words in ((1.5, "no GPS position"), (2.5, "no record"), (-1, "no record")):
        assert flight.position_at(seconds) is None
        with pytest.raises(EdgedetError, match=words):
            flight.pose_at(seconds)
    with pytest.raises(EdgedetError, match="holds no GPS position"):
        telemetry(tmp_path, subtitles("Who goes there?"))


def test_subtitles_cut_anywhere_give_the_right_pose_or_a_message(tmp_path):
    text = subtitles(
        MODERN.format(18.566, 73.771, 70.4, -125.5).replace("roll: 0.0", "roll: 180.0")
    )
    whole = telemetry(tmp_path, text).pose_at(0)
    for length in range(len(text)):
        with contextlib.suppress(EdgedetError):
            assert telemetry(tmp_path, text[:length]).pose_at(0) == whole


@given(st.lists(st.tuples(st.integers(0, 400), st.text("0123456789-.,:()[]M \n", max_size=12))))
def test_damaged_subtitles_give_a_pose_or_a_message(tmp_path_factory, insertions):
    text = subtitles(
        MODERN.format(18.5, 73.7, 70, 0), "GPS (-58.8, -34.2, 15), G.PRY (-24°, 0°, 9°)"
    )
    for position, junk in insertions:
        text = text[:position] + junk + text[position:]
    with contextlib.suppress(EdgedetError):
        assert abs(telemetry(tmp_path_factory.getbasetemp(), text).pose_at(0.5).latitude) <= 90


@pytest.mark.parametrize(
    ("name", "seconds", "place", "lacks"),
    [
        ("air2s.srt", 0, (2.234156, 41.424724), "height"),
        ("mavic_air2.srt", 0, (2.162162, 41.420684), "height"),
        ("matrice_300.srt", 0, (-6.1120, 36.6146), "gimbal yaw"),
        ("mavic_pro.SRT", 1, (149.0251, -20.2533), "gimbal yaw"),
        ("broken_incomplete.SRT", 19.5, (-58.4563, -34.7383), "gimbal yaw"),
        ("p4_rtk.SRT", 0, (-58.851745, -34.237922), "field of view"),
    ],
)
def test_real_subtitles(shared, name, seconds, place, lacks):
    flight = Telemetry(shared / "data/dji" / name)
    assert flight.position_at(seconds) == pytest.approx(place, abs=1e-7)
    with pytest.raises(EdgedetError, match=f"{name} has no {lacks}"):
        flight.check()


def test_real_subtitles_with_a_stated_lens(shared):
    camera = Telemetry(shared / "data/dji/p4_rtk.SRT", field_of_view=73.7).pose_at(0)
    reach, bearing = 85.8 / np.tan(np.radians(24.4)), np.radians(110.4)
    centre = metres_from(camera.locate([(960, 540)], (1920, 1080)), (-58.851745, -34.237922))
    np.testing.assert_allclose(
        centre, [reach * np.array([np.sin(bearing), np.cos(bearing)])], atol=0.01
    )


def test_the_geotagging_example(tmp_path, field, monkeypatch, capsys):
    image, heads = field
    good = write_photo(tmp_path / "a.jpg", image, RelativeAltitude=5.12, GimbalYawDegree=90)
    bare = write_photo(tmp_path / "b.jpg", image, None)
    monkeypatch.setattr(sys, "argv", ["", "edgedet-n.wheat", str(bare), str(good)])
    with pytest.raises(SystemExit) as exit_:
        runpy.run_path(str(Path(__file__).parent.parent / "examples/geotag.py"))
    out, err = capsys.readouterr()
    assert exit_.value.code
    assert "b.jpg has no GPS position" in err
    found = metres_from([json.loads(line)["longitude_latitude"] for line in out.splitlines()])
    truth = (512 - (heads[:, :2] + heads[:, 2:]) / 2)[:, ::-1] / 100
    assert len(found) == pytest.approx(len(truth), abs=2)
    assert np.median(np.linalg.norm(found[:, None] - truth, axis=2).min(1)) < 0.05
