"""VisDrone, COCO, sites, and training on what `predict` wrote."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from edgedet import EdgedetError
from edgedet.data.formats import read_dataset


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("L", content).save(folder / name)
        else:
            (folder / name).write_bytes(
                (content if isinstance(content, str) else json.dumps(content)).encode()
            )
    return folder


VISDRONE = """0,0,100,100,0,0,0,0
10,10,20,20,1,4,0,0
96,0,10,10,1,1,0,0
120,5,9,9,0,11,0,0
150,50,8,9,1,10,0,1,
"""


@pytest.mark.parametrize(
    "text", [VISDRONE, "\ufeff" + VISDRONE.replace("\n", "\r\n\r\n").replace(",", ";")]
)
def test_visdrone_drops_what_its_protocol_drops(tmp_path, text):
    for split in ("train", "val", "test-dev"):
        write(
            tmp_path / f"VisDrone2019-DET-{split}",
            {"images/a.jpg": (200, 100), "annotations/a.txt": text},
        )
    dataset = read_dataset(tmp_path)
    (photo,) = dataset.validation
    assert (len(dataset.train), dataset.protocol) == (1, "visdrone")
    assert photo.xyxy.tolist() == [[96, 0, 106, 10], [150, 50, 158, 59]]
    assert [dataset.class_names[index] for index in photo.class_id] == ["pedestrian", "motor"]
    assert photo.ignored.tolist() == [[0, 0, 100, 100]]
    assert len(read_dataset(tmp_path / "VisDrone2019-DET-test-dev").scored) == 1


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"annotations/a.txt": "\n0 0.5 0.5 0.1 0.1"}, r"a\.txt, line 2.*not a VisDrone label"),
        ({"annotations/a.txt": "1,1,5,5,1,12,0,0"}, "no category 12"),
        ({"annotations/a.txt": "1.060;1;5;5;1;1;0;0"}, "whole numbers"),
        ({"annotations/b.txt": ""}, r"b\.txt has no image"),
    ],
)
def test_bad_visdrone_labels_are_named(tmp_path, files, words):
    with pytest.raises(EdgedetError, match=words):
        read_dataset(write(tmp_path, {"images/a.jpg": (200, 100), **files}))


def test_real_visdrone_labels(shared):
    dataset = read_dataset(shared / "data/visdrone")
    assert (len(dataset.train), len(dataset.validation)) == (32, 24)
    assert any(len(photo.ignored) for photo in dataset.validation)


def coco(name="a.jpg", categories=((7, "can"), (9, "bag")), **changes):
    box = {"id": 1, "image_id": 5, "category_id": 9, "bbox": [10, 20, 30, 40], "area": 700}
    box["iscrowd"] = "0"  # as some tools write it
    return {
        "images": [{"id": 5, "file_name": name, "width": 200, "height": 100}],
        "categories": [{"id": number, "name": text} for number, text in categories],
        "annotations": [{**box, **changes}, {**box, "id": 2, "category_id": 7, "iscrowd": 1}],
    }


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017/a.jpg"),
        ("{}/_annotations.coco.json", "{}/a.jpg"),
        ("{}.json", "images/{}/a.jpg"),
    ],
)
def test_coco_layouts(tmp_path, labels, images):
    renumbered = coco(categories=((9, "bag"), (7, "can"), (1, "cup")))
    for split, content in (("train", coco()), ("val", renumbered), ("test", coco())):
        write(tmp_path, {labels.format(split): content, images.format(split): (200, 100)})
    dataset = read_dataset(tmp_path)
    (photo,) = dataset.validation
    assert (len(dataset.train), len(dataset.test)) == (1, 1)
    assert photo.path.samefile(tmp_path / images.format("val"))
    assert (photo.xyxy.tolist(), photo.area.tolist()) == ([[10, 20, 40, 60]], [700])
    assert [dataset.class_names[i] for i in (*photo.class_id, *photo.crowd_class_id)] == [
        "bag",
        "can",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "not valid JSON"),
        (json.dumps(coco())[:-9], "not valid JSON"),
        ([], "needs the lists"),
        (coco("b.jpg"), "no image 'b.jpg'"),
        (coco("turned.jpg"), "for 200x100 pixels"),
        (coco(image_id=6), "every image_id"),
        (coco(category_id=8), "category 8 is not listed"),
        (coco(bbox=[0.1, 0.1, 0.2, 0.2]), "not a box in pixels"),
        (coco(bbox=[1, 2, float("nan"), 4]), "annotation 1: its bbox is not four numbers"),
        (coco(bbox=None), "not COCO JSON with boxes"),
    ],
)
def test_bad_coco_labels_are_named(tmp_path, content, words):
    write(tmp_path, {"annotations.json": content, "a.jpg": (200, 100), "turned.jpg": (100, 200)})
    with pytest.raises(EdgedetError, match=rf"annotations\.json.*{words}"):
        read_dataset(tmp_path)


def test_real_uavvaste_labels_equal_pycocotools(shared, tmp_path, monkeypatch):
    """Its photos are not at hand, so empty files of the stated sizes stand for them."""
    shutil.copytree(shared / "data/uavvaste", tmp_path / "annotations")
    index = COCO(tmp_path / "annotations/annotations.json")
    images = {image["file_name"]: image for image in index.imgs.values()}
    write(tmp_path, {f"images/{name}": "" for name in images})
    monkeypatch.setattr(
        "edgedet.data.formats.coco.read_size",
        lambda path: (images[path.name]["width"], images[path.name]["height"]),
    )
    dataset = read_dataset(tmp_path)
    splits = json.loads(next(tmp_path.glob("annotations/train_val*")).read_text())
    assert {photo.path.name for photo in dataset.test} == set(splits["test"])
    assert {photo.path.name for photo in dataset.validation} == set(splits["val"])
    for photo in dataset.train:
        theirs = index.imgToAnns[images[photo.path.name]["id"]]
        assert photo.area.tolist() == [each["area"] for each in theirs]


@pytest.fixture
def sites(fields, tmp_path):
    rows = ["image_name,BoxesString,domain"]
    shutil.copytree(fields / "images", tmp_path / "sites/images")
    for number, photo in enumerate(read_dataset(fields).train):
        boxes = ";".join(" ".join(map(str, box)) for box in photo.xyxy)
        rows.append(f"{photo.path.name},{boxes},{['ETHZ_1', 'UQ_1', 'UQ_2'][number % 3]}")
    return write(tmp_path / "sites", {"competition_train.csv": "\n".join(rows)})


def test_sites_are_left_out_of_training_and_scored_apart(cli, sites):
    run = cli(
        "train", "edgedet-n", "--data", sites, "--leave-out", "uq_*", "--time", "0.1s", "-o", "run"
    )
    assert "Sites: ETHZ_1 (4)." in run.err
    scores = cli("eval", "edgedet-n.wheat", "--data", sites, "--sites", "uq_*", "--json").json
    assert {site: row["images"] for site, row in scores["per_site"].items()} == {
        "UQ_1": 3,
        "UQ_2": 3,
    }
    assert scores["gwhd"]["domain_accuracy_2021"] > 0.8
    table = cli("eval", "edgedet-n.wheat", "--data", sites).out
    assert all(words in table for words in ("UQ_2", "95% intervals", "medium", "precision_2020"))
    assert cli("eval", "edgedet-n.wheat", "--data", sites, "--sites", "UQ1").failed_with("'UQ_1'")
    assert cli("eval", "edgedet-n.wheat", "--data", sites, "--test").failed_with("no COCO test")


def test_a_site_is_left_out_however_its_name_was_saved(sites):
    table = sites / "competition_train.csv"
    spellings = iter(["Qu\u00e9 1", "Que\u0301 1", "Qu\u00e9\u00a01"])
    table.write_text(re.sub("UQ_1", lambda _: next(spellings), table.read_text()))
    dataset = read_dataset(sites)
    assert len(dataset.at_sites(["Que\u0301 1"])) == 3
    assert {photo.site for photo in dataset.without_sites(["Qué 1"]).train} == {"ETHZ_1", "UQ_2"}


@pytest.fixture
def photos(fields, tmp_path):
    (tmp_path / "photos/é").mkdir(parents=True)
    for source, name in zip(
        sorted(fields.glob("images/*")), ("a.jpg", "a.jpeg", "é/a.jpg", "classes.jpg")
    ):
        shutil.copy(source, tmp_path / "photos" / name)
    Image.new("RGB", (64, 48)).save(tmp_path / "photos/empty.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("labels", ["yolo", "coco"])
def test_predicted_labels_read_back_as_the_detections(cli, tmp_path, photos, labels):
    records = cli("predict", "edgedet-n.wheat", photos, "-o", "out", "--json").json
    dataset = read_dataset(tmp_path / "out" / labels)
    assert dataset.class_names == ("wheat_head",)
    assert [str(photo.path) for photo in dataset.train] == [record["image"] for record in records]
    for photo, record in zip(dataset.train, records):
        expected = np.reshape([box["xyxy"] for box in record["detections"]], (-1, 4))
        np.testing.assert_allclose(photo.xyxy, expected, atol=0.02)
    assert (
        len(COCO(tmp_path / "out/coco/annotations.json").anns)
        == sum(r["count"] for r in records)
        > 50
    )


@pytest.mark.parametrize(
    "edited", ["yolo/labels/a.txt", "yolo/labels/new.txt", "coco/annotations.json"]
)
def test_a_corrected_label_is_never_overwritten(cli, tmp_path, photos, edited):
    assert cli("predict", "edgedet-n.wheat", photos, "-o", "out").code == 0
    assert cli("predict", "edgedet-n.wheat", photos / "a.jpg", "-o", "out").code == 0
    assert sorted(file.name for file in tmp_path.glob("out/yolo/**/*.txt")) == [
        "a.txt",
        "classes.txt",
    ]
    (tmp_path / "out" / edited).write_text("0 0.5 0.5 0.1 0.1")
    assert cli("predict", "edgedet-n.wheat", photos, "-o", "out").failed_with(edited, "another -o")
    assert (tmp_path / "out" / edited).read_text() == "0 0.5 0.5 0.1 0.1"
