"""`predict`, `eval`, `models` and `render`."""

import csv
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from networks import random_model
from support import shipped_weights

from edgedet.bundle import read_bundle, write_bundle
from edgedet.locate import locate
from edgedet.models.weights import save_weights

SHIPPED = "edgedet-n.wheat"


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def contents_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_predict_writes_json_csv_and_drawings(cli, tmp_path, fields, detector):
    printed = cli("predict", SHIPPED, fields, "-o", "out", "--json").json
    assert printed == json.loads((tmp_path / "out/detections.json").read_text())
    assert [int(row["count"]) for row in rows_of(tmp_path / "out/counts.csv")] == [
        len(detector(path)) for path in sorted((fields / "images").iterdir())
    ]
    assert len(rows_of(tmp_path / "out/detections.csv")) == sum(row["count"] for row in printed)

    first, expected = printed[0], detector(printed[0]["image"])
    assert (first["backend"], first["tiles"], first["width"]) == ("onnxruntime", 1, 1024)
    np.testing.assert_allclose([d["xyxy"] for d in first["detections"]], expected.xyxy, atol=0.006)
    change = cv2.absdiff(cv2.imread("out/drawn/rendered_0000.jpg"), cv2.imread(first["image"]))
    left, top, right, _ = expected.xyxy[0].round().astype(int)
    assert change[top, left:right].mean() > 40 > 5 > np.median(change)
    assert not list(tmp_path.glob("out/.partial*"))


def test_a_bad_image_costs_neither_the_others_nor_earlier_results(cli, tmp_path, own_fields):
    assert cli("predict", SHIPPED, own_fields, "-o", "out").code == 0
    earlier = contents_of(tmp_path / "out")
    bad = own_fields / "images/rendered_0003.jpg"
    bad.write_bytes(bad.read_bytes()[:5000])

    assert cli("predict", SHIPPED, bad, "-o", "out").failed_with(bad)
    assert contents_of(tmp_path / "out") == earlier
    run = cli("predict", SHIPPED, own_fields, "-o", "out", "--confidence", 0.8)
    assert run.failed_with(bad, "1 of 10")
    assert earlier.items() <= contents_of(tmp_path / "out").items()
    records = json.loads((tmp_path / "out/incomplete/detections.json").read_text())
    assert [index for index, record in enumerate(records) if record["count"] is None] == [3]
    assert rows_of(tmp_path / "out/incomplete/counts.csv")[3]["count"] == ""


def test_drawings_never_replace_photos_or_each_other(cli, tmp_path, fields):
    for name in ("a/1.jpg", "a/1.png", "b/1.jpg"):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(fields / "images/rendered_0000.jpg", tmp_path / "photos" / name)
    photos = contents_of(tmp_path / "photos")
    for _ in range(2):
        assert len(cli("predict", SHIPPED, "photos", "-o", "photos", "--json").json) == 3
    assert photos.items() <= contents_of(tmp_path / "photos").items()
    assert len(contents_of(tmp_path / "photos/drawn")) == 3
    assert cli("predict", SHIPPED, "photos/drawn", "-o", "photos").failed_with("another -o")


def test_names_stay_text_in_csv(cli, tmp_path, fields):
    bundle = read_bundle(locate(SHIPPED))
    named = replace(bundle, settings=replace(bundle.settings, class_names=('=1+1,"blé"',)))
    write_bundle(tmp_path / "named.edgedet", named)
    shutil.copyfile(fields / "images/rendered_0000.jpg", tmp_path / "@sum.jpg")
    assert cli("predict", "named.edgedet", "@sum.jpg", "-o", "out").code == 0
    row = rows_of(tmp_path / "out/detections.csv")[0]
    assert (row["image"], row["class_name"]) == ("'@sum.jpg", '\'=1+1,"blé"')


def test_classes_takes_several_names(cli, tmp_path, fields):
    save_weights(tmp_path / "abc.safetensors", random_model("edgedet-n", confidence=0.001))
    cli("export", "abc.safetensors")
    image = fields / "images/rendered_0000.jpg"

    def classes_in(*arguments):
        (record,) = cli("predict", "abc-cpu.edgedet", *arguments, "--json").json
        return {found["class_name"] for found in record["detections"]}

    assert classes_in(image) == {"a", "b", "c"}
    assert classes_in(image, "--classes", "a", "c") == {"a", "c"}
    assert classes_in("--classes", "b", image) == {"b"}


def test_missing_and_empty_sources_are_errors(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    assert cli("predict", SHIPPED, "absent", "-o", "out").failed_with("absent does not exist")
    assert cli("predict", SHIPPED, "empty", "-o", "out").failed_with("empty holds no images")
    assert cli("eval", SHIPPED, "--data", "empty").failed_with("empty holds no labels")
    assert not (tmp_path / "out").exists()


def test_eval_scores_the_labels(cli, own_fields):
    good = cli("eval", SHIPPED, "--data", own_fields, "--json").json
    assert min(good["map50"], good["sods"]) > 0.85 > 0.1 * good["count_mae"]
    assert f"{good['map50_95']:.3f}" in cli("eval", SHIPPED, "--data", own_fields).out
    (own_fields / "labels/rendered_0000.txt").write_text("")
    worse = cli("eval", SHIPPED, "--data", own_fields, "--json").json
    assert worse["map50"] < good["map50"]
    assert worse["count_bias"] > good["count_bias"]


def test_models_lists_sizes_and_weights(cli):
    rows = {row["name"]: row for row in cli("models", "--json").json}
    assert rows["lsm-yolo"]["weights"] == ["lsm-yolo.wheat"]
    assert rows["yolo11n"]["weights"] == []
    assert "2,582,347" in cli("models").out


def test_render_says_that_its_scenes_are_rendered_and_keeps_out_of_used_folders(cli, tmp_path):
    assert "rendered scenes" in cli("render", "-o", "scenes", "--count", 1).out
    assert (tmp_path / "scenes/images/rendered_0000.jpg").exists()
    assert cli("render", "-o", "scenes").failed_with("already in use")


@pytest.mark.parametrize("name", shipped_weights())
def test_shipped_weights_on_real_wheat_match_their_cards(cli, shared, name):
    scores = cli("eval", name, "--data", shared / "data/wheat", "--json").json
    assert scores["map50"] >= (0.914 if name == SHIPPED else 0.85)
    card = locate(name).with_suffix(".md").read_text()
    (row,) = (line for line in card.splitlines() if line.startswith("| As shipped"))
    stated = [float(cell) for cell in row.split("|")[2:4]]
    assert stated == pytest.approx([scores["map50"], scores["map50_95"]], abs=0.003)
