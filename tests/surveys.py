"""Imagery with known objects, and a survey of it by a network that finds coloured spots."""

import csv
import json

import cv2
import numpy as np
import pytest
import rasterio
from flights import at, write_photo
from rasterio.transform import Affine
from support import blob_network, settings

from edgedet.bundle import Bundle
from edgedet.runtime import detector
from edgedet.runtime.backends import Backend

UTM = "EPSG:32633"
ORIGIN = (500_000, 4_000_000)


@pytest.fixture
def survey(cli, monkeypatch, tmp_path):
    """Runs the command with a model whose tiles are 256 px. `survey.tiles` counts its work."""
    (tmp_path / "spots.edgedet").write_bytes(b"weights")

    def open_backend(bundle, device, threads):
        def network(pixels):
            run.tiles += 1
            run.before_tile()
            return blob_network(bundle.settings)(pixels)

        return Backend("spots", "cpu", [network])

    def run(source, *options, output="out"):
        run.tiles = 0
        finished = cli("survey", "spots.edgedet", source, "-o", output, "--json", *options)
        if not finished.code:
            features = json.loads((tmp_path / output / "detections.geojson").read_bytes())[
                "features"
            ]
            finished.places = np.array([each["geometry"]["coordinates"] for each in features])
            finished.objects = [each["properties"] for each in features]
            with (tmp_path / output / "plots.csv").open(encoding="utf-8") as file:
                finished.rows = {row["plot"]: row for row in csv.DictReader(file)}
        return finished

    run.settings = settings(size=(256, 256), scale=1, class_names=("blue", "green", "red"))
    run.before_tile = lambda: None
    monkeypatch.setattr(detector, "read_bundle", lambda _: Bundle("cpu", "", "", run.settings, {}))
    monkeypatch.setattr(detector, "open_backend", open_backend)
    return run


@pytest.fixture
def quick_survey(survey, monkeypatch):
    """Without the report, whose drawing takes most of a small survey's time."""
    monkeypatch.setattr("edgedet.field.survey.run.as_html", lambda *_: "")
    return survey


def grid(size, pitch, seed=0):
    """Points that are well apart, and in no line with any seam."""
    points = np.mgrid[pitch // 2 : size[0] - 9 : pitch, pitch // 2 : size[1] - 9 : pitch]
    points = points.reshape(2, -1).T
    return points + np.random.default_rng(seed).integers(-pitch // 8, pitch // 8 + 1, points.shape)


def spotted(size, points, side=8):
    """Grey, with a blue square centred on each point."""
    image = np.full((size[1], size[0], 3), 60, np.uint8)
    for corner in np.round(np.asarray(points) - side / 2).astype(int).tolist():
        cv2.rectangle(image, (*corner, side, side), (255, 60, 60), -1)
    return image


def north_up(left, top, across, down):
    return Affine(across, 0, left, 0, -down, top)


def write_mosaic(path, image, pixel=0.01, *, mask=None, **changes):
    """From BGR or BGRA."""
    bands = image[..., [2, 1, 0, *range(3, image.shape[2])]].transpose(2, 0, 1)
    profile = {
        "crs": UTM,
        "transform": north_up(*ORIGIN, pixel, pixel),
        "tiled": True,
        **changes,
    }
    height, width, count = image.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=image.dtype, **profile
    ) as file:
        file.write(bands)
        if mask is not None:
            file.write_mask(mask)
    return path


def fly(folder, objects, stations, size=(640, 480), height=16, above_soil=0):
    """A photo 90 degrees wide from each (east, north, heading), of objects at (east, north)."""
    for number, (east, north, heading) in enumerate(stations):
        sine, cosine = np.sin(np.radians(heading)), np.cos(np.radians(heading))
        right_and_down = (objects - (east, north)) @ [[cosine, -sine], [-sine, -cosine]]
        pixels = right_and_down * size[0] / 2 / (height - above_soil) + np.divide(size, 2)
        tags = {"GimbalYawDegree": heading, "RelativeAltitude": height}
        write_photo(folder / f"DJI_{number:04}.JPG", spotted(size, pixels), at(east, north), **tags)
    return folder


def write_plots(path, rings, **members):
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": {"type": "Polygon", "coordinates": [np.asarray(ring).tolist()]},
        }
        for name, ring in rings.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", **members, "features": features}))
    return path


def ring(left, bottom, right, top):
    return np.array(
        [(left, bottom), (left, top), (right, top), (right, bottom), (left, bottom)], float
    )


def assert_each_found_once(found, truth, within):
    assert len(found) == len(truth) > 0
    gaps = np.linalg.norm(np.asarray(found)[:, None] - truth, axis=2)
    assert len(set(gaps.argmin(1))) == len(truth)
    assert gaps.min(1).max() <= within
