"""Reading tables and YOLO labels, as people save them."""

import shutil

import pytest
from PIL import Image
from support import detections

from edgedet import EdgedetError
from edgedet.data.formats import read_dataset
from edgedet.metrics.scores import score

TABLE = """image_id,width,height,bbox,source
a,200,100,"[10.0, 20.0, 30.0, 40.0]",x
a,200,100,"[150, 0, 60, 50]",x
b,200,100,"[1.5, 2, 3, 4]",y
"""
BOXES = {"a": [[10, 20, 40, 60], [150, 0, 200, 50]], "b": [[1.5, 2, 4.5, 6]], "c": []}
LINE = "0 0.125 0.4 0.15 0.4\n"


def write(root, files):
    """Text or bytes for each name; None makes a 200x100 image."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (200, 100)).save(root / name)
        else:
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def gwhd(root, table):
    return write(root, {"train.csv": table, **{f"train/{name}.jpg": None for name in "abc"}})


def yolo(root, labels, description="names: [wheat, weed]"):
    return write(root, {"images/a.jpg": None, "labels/a.txt": labels, "data.yaml": description})


def boxes_of(photos):
    return {photo.path.stem: photo.xyxy.round(6).tolist() for photo in photos}


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(", ", "#").replace(",", ";").replace("#", ", ").replace('"', ""),
        TABLE.replace("image_id", "Image_ID ").replace("\n", ",,\n") + ",,,,\n\n",
        "Plot 7,,\n\n" + TABLE.replace("\na,", "\na.jpg,"),
        "image_name,BoxesString,domain\na.jpg,10 20 40 60;150 0 210 50,x\n"
        "b.jpg,1.5 2 4.5 6,y\nc.jpg,no_box,y\n",
    ],
    ids=["clean", "windows", "semicolons", "spreadsheet", "title", "2021"],
)
def test_gwhd_tables(tmp_path, table):
    assert boxes_of(read_dataset(gwhd(tmp_path, table)).train) == BOXES
    assert boxes_of(read_dataset(tmp_path / "train.csv").train) == BOXES


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("", "is empty"),
        (b"\xff\xd8\xff\x00", "UTF-8"),
        ("name,x,y\n", "no header"),
        (TABLE.splitlines()[0], "no rows"),
        (TABLE[:-12], "line 4.*not a box"),
        (TABLE + "c,200", "line 5.*cut short"),
        (TABLE.replace("\nb,", "\nz,"), "line 4.*no image 'z'"),
        (TABLE.replace("b,200,100", "b,400,200"), "line 4.*400x200"),
        (TABLE.replace("150, 0", "250, 0"), "line 3.*not a box in pixels"),
        (TABLE.replace("1.5, 2, 3, 4", "0.1, 0.2, 0.3, 0.4"), "line 4.*not a box in pixels"),
        (TABLE.replace("1.5", "nan"), "line 4"),
    ],
)
def test_bad_gwhd_tables_are_named(tmp_path, table, words):
    with pytest.raises(EdgedetError, match=rf"train\.csv.*{words}"):
        read_dataset(gwhd(tmp_path, table))


SHEET = """Photo,Class,X min,Y min,X max,Y max
a.jpg,wheat,10,20,40,60
a.jpg,Weed,150,0,200,50
b.jpg,weed,1.5,2,4.5,6
c.jpg,,,,,
"""


def sheet(root, table):
    photos = {f"July/{name}.JPG": None for name in "abcd"}
    return write(root, {"My labels.csv": table, **photos})


@pytest.mark.parametrize(
    "table",
    [
        SHEET,
        "\ufeffsep=;\r\n" + SHEET.replace(",", ";").replace(".5", ",5").replace("\n", ";\r\n"),
        SHEET.replace(",", "\t").replace("\na.jpg", "\nC:\\July\\a.JPG"),
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "wheat,10,20,30,40,a.jpg,200,100\nweed,150,0,50,50,a.jpg,200,100\n"
        "weed,1.5,2,3,4,b.jpg,200,100\n,,,,,c.jpg,200,100\n",
    ],
    ids=["clean", "decimal commas", "windows paths", "labelling tool"],
)
def test_a_spreadsheet_of_boxes(tmp_path, table):
    dataset = read_dataset(sheet(tmp_path, table))
    assert (boxes_of(dataset.train), dataset.unlabelled) == (BOXES, 1)
    assert dataset.class_names == ("weed", "wheat")
    assert [photo.class_id.tolist() for photo in dataset.train] == [[1, 0], [0], []]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("image,x,y,width,height\na,1,2,3,4", "corner or its centre"),
        (SHEET.replace("Weed", ""), "line 3.*no class"),
        (SHEET.replace("150", '"1,050"'), "line 3.*thousands"),
        (SHEET.replace(",60", ","), "line 2.*not a box"),
        (SHEET.replace("wheat", "blé").encode("cp1252"), "UTF-8"),
        (SHEET.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_spreadsheets_are_named(tmp_path, table, words):
    with pytest.raises(EdgedetError, match=rf"My labels\.csv.*{words}"):
        read_dataset(sheet(tmp_path, table))


def test_accents_match_however_they_are_stored(tmp_path):
    table = "image,class,x1,y1,x2,y2\nbl\xe9.jpg,\xe9pi,1,2,3,4\nbl\xe9.jpg,e\u0301pi,5,6,7,8"
    dataset = read_dataset(write(tmp_path, {"a.csv": table, "ble\u0301.jpg": None}))
    assert (dataset.class_names, dataset.train[0].class_id.tolist()) == (("\xe9pi",), [0, 0])


def test_a_workbook_is_named(tmp_path):
    with pytest.raises(EdgedetError, match=r"plots\.xlsx is a workbook.*CSV"):
        read_dataset(write(tmp_path, {"plots.xlsx": b"PK", "a.jpg": None}))


def test_a_table_for_a_few_of_many_photos_leaves_the_rest_out(tmp_path):
    write(gwhd(tmp_path, TABLE), {f"train/{number}.jpg": None for number in range(9)})
    dataset = read_dataset(tmp_path)
    assert (set(boxes_of(dataset.train)), dataset.unlabelled) == ({"a", "b"}, 10)


@pytest.mark.parametrize(
    "labels",
    [
        LINE,
        "\ufeff" + LINE.replace("\n", " \r\n\r\n"),
        "0.0\t.125\t4e-1\t.15\t.4",
        "0 .05 .2 .2 .2 .1 .6",
        "0;0,125;0,4;0,15;0,4;;\r\n;;;;\r\n",
        "0,0.125,0.4,0.15,0.4,\n,,,,\n",
        '"0 0.125 0.4 0.15 0.4",,\n',
    ],
    ids=["clean", "windows", "tabs", "polygon", "semicolons", "commas", "one cell"],
)
def test_yolo_lines(tmp_path, labels):
    dataset = read_dataset(yolo(tmp_path, labels))
    assert boxes_of(dataset.train) == {"a": [[10, 20, 40, 60]]}
    assert dataset.class_names == ("wheat", "weed")


@pytest.mark.parametrize(
    ("train", "validation", "description"),
    [
        ("{}/train", "{}/val", None),
        ("train/{}", "valid/{}", "train: ../train/images\nval: ../valid/images\nnames: [no]"),
        ("{}/x", "{}/y", "path: C:\\else\ntrain: images\\x\nval: [images/y]\nnames: {0: no}"),
        ("{}/x", "{}/y", "train: x.lst\nval: images/y\nnames: [no]"),
        ("train", "val", None),
    ],
    ids=["plain", "roboflow", "moved", "list", "side by side"],
)
def test_yolo_layouts(tmp_path, train, validation, description):
    for folder, name in ((train, "a"), (validation, "b")):
        image, labels = f"{folder.format('images')}/{name}", f"{folder.format('labels')}/{name}"
        write(tmp_path, {f"{image}.jpg": None, f"{labels}.txt": LINE, "x.lst": "./images/x/a.jpg"})
    write(tmp_path, {"data.yaml": description} if description else {"classes.txt": "no\n"})
    dataset = read_dataset(tmp_path)
    assert (list(boxes_of(dataset.train)), list(boxes_of(dataset.validation))) == (["a"], ["b"])
    assert dataset.class_names == ("no",)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("0 25 40 30 40", "pixels"),
        ("2 .5 .5 .1 .1", "no class 2"),
        ("-1 .5 .5 .1 .1", "no class -1"),
        ("0 .5 .5 .1", "not a label"),
        ("0,0,5,0,5,0,1,0,1", "from 0 to 1"),
        ("wheat .5 .5 .1 .1", "class number"),
        ("0 .5 .5 -.05 .1", "from 0 to 1"),
    ],
)
def test_bad_yolo_lines_are_named(tmp_path, line, words):
    with pytest.raises(EdgedetError, match=rf"a\.txt, line 2.*{words}"):
        read_dataset(yolo(tmp_path, LINE + line))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"data.yaml": ""}, r"data\.yaml is empty"),
        ({"data.yaml": "names: [a"}, r"data\.yaml is not valid"),
        ({"data.yaml": "names: {1: a}"}, r"data\.yaml.*numbered from 0"),
        ({"data.yaml": "names: [a, A]"}, r"data\.yaml.*one name"),
        ({"data.yaml": "train: gone"}, r"data\.yaml.*gone"),
        ({"labels/lost.txt": LINE}, r"lost\.txt has no image"),
        ({"images/a.jpg": b""}, r"a\.jpg is empty"),
    ],
)
def test_bad_yolo_folders_are_named(tmp_path, files, words):
    with pytest.raises(EdgedetError, match=words):
        read_dataset(write(yolo(tmp_path, LINE), files))


def test_labels_follow_the_exif_orientation(tmp_path):
    yolo(tmp_path, "0 0.5 0.3 0.8 0.4")
    image = Image.new("RGB", (100, 40))
    image.getexif()[0x0112] = 6
    image.save(tmp_path / "images/a.jpg", exif=image.getexif())
    (photo,) = read_dataset(tmp_path).train
    assert photo.size == (40, 100)
    assert photo.xyxy[0] == pytest.approx([4, 10, 36, 50])


def test_unlabelled_photos_are_left_out_and_an_empty_file_is_background(tmp_path):
    yolo(tmp_path, "")
    for number in range(2039):
        shutil.copyfile(tmp_path / "images/a.jpg", tmp_path / f"images/{number}.jpg")
    write(tmp_path, {f"labels/{number}.txt": LINE for number in range(39)})
    dataset = read_dataset(tmp_path).with_validation()
    assert (len(dataset.train), len(dataset.validation), dataset.unlabelled) == (34, 6, 2000)
    assert not set(dataset.train) & set(dataset.validation)
    for words in ("40 labelled photos", "1 of them background", "2,000 photos have no labels"):
        assert words in dataset.summary()


def test_classes_match_by_name(tmp_path):
    dataset = read_dataset(yolo(tmp_path, LINE + "1 .75 .5 .1 .2", "names: [weed, Wheat]"))
    names = ("wheat", "weed")
    perfect = detections([[10, 20, 40, 60], [140, 40, 160, 60]], class_id=[1, 0], names=names)
    assert score(dataset.for_classes(names).train, [perfect], 0.5).map50_95 == 1
    assert boxes_of(dataset.for_classes(["weed"]).train) == {"a": [[10, 20, 40, 60]]}
    with pytest.raises(EdgedetError, match="model detects car"):
        dataset.for_classes(["car"])


def test_the_real_wheat_folder(shared):
    dataset = read_dataset(shared / "data/wheat")
    splits = dataset.train, dataset.validation
    assert [len(split) for split in splits] == [480, 62]
    assert [sum(len(photo.xyxy) for photo in split) for split in splits] == [19_893, 2_184]
