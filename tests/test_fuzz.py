"""Whatever a file holds, reading it gives a sound result or an `EdgedetError`.

Each parser gets a few seeded mutations of a good file here, and a few hundred as a slow check.
"""

import contextlib
import copy
import hashlib
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgedet import Detector, EdgedetError
from edgedet.bench.decide import read_rows
from edgedet.data.formats import read_dataset
from edgedet.durations import parse_duration
from edgedet.export.source import open_source
from edgedet.export.tflite.compiler import parse_report
from edgedet.models.weights import load_tensors, load_weights, save_tensors
from edgedet.run_record import read_record
from edgedet.settings import parse_size
from edgedet.sources.images import read_image, read_size

STORED = Path(__file__).parent / "stored/1"
PIECES = [*"0159.,;:-\"'[]{}&*/\\ \t\r\n\0eé", "nan", "1e999", "9" * 30, "\ufeff", "..", "²"]
VALUES = [None, True, -1, 0, 0.5, 10**9, 1e308, float("nan"), "", "a\0", [], [[]], {}, {"a": 1}]


@pytest.fixture(params=[12, pytest.param(300, marks=pytest.mark.slow)])
def seeds(request):
    return map(random.Random, range(request.param))


def garbled(text, chance):
    for _ in range(chance.randint(1, 3)):
        at, added = chance.randint(0, len(text)), chance.choices(PIECES, k=chance.randint(0, 2))
        text = text[:at] + "".join(added) + text[at + chance.randint(0, 4) :]
    return text


def scrambled(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):  # mostly near the start, where the headers are
        content[int(len(content) * chance.random() ** 3)] = chance.randrange(256)
    return bytes(content)


def reshaped(value, chance):
    """Parsed JSON with one part missing or of another kind."""
    if not value or not isinstance(value, (dict, list)) or chance.random() < 0.05:
        return chance.choice(VALUES)
    value = copy.copy(value)
    key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del value[key]
    else:
        value[key] = reshaped(value[key], chance)
    return value


def mutated(text, chance):
    is_json = text.startswith(("[", "{")) and chance.random() < 0.8
    return json.dumps(reshaped(json.loads(text), chance)) if is_json else garbled(text, chance)


def outcomes(seeds, attempt):
    """Any other exception fails the test."""
    seen = set()
    for chance in seeds:
        try:
            attempt(chance)
            seen.add("read")
        except EdgedetError:
            seen.add("refused")
    return seen


COCO = {
    "info": {"photos": "images"},
    "images": [{"id": 5, "file_name": "a.png", "width": 200, "height": 100}],
    "categories": [{"id": 7, "name": "can"}],
    "annotations": [{"image_id": 5, "category_id": 7, "bbox": [10, 20, 30, 40], "area": 700}],
}
LABELS = {
    "sheet.csv": "image,class,xmin,ymin,xmax,ymax\na.png,can,10,20,40,60\na,bag,1.5,2,9,9\n",
    "train.csv": 'image_id,width,height,bbox,source\na,200,100,"[10.0, 20.0, 30.0, 40.0]",x\n',
    "val.csv": "image_name,BoxesString,domain\na.png,10 20 40 60;150 0 210 50,x\n",
    "labels/a.txt": "0 0.125 0.4 0.15 0.4\n0 .05 .2 .2 .2 .1 .6\n",
    "data.yaml": "path: .\ntrain: images\nval: [images]\nnames: {0: can, 1: bag}\n",
    "annotations/a.txt": "0,0,50,50,0,0,0,0\n60,10,20,20,1,4,0,0\n",
    "instances.json": json.dumps(COCO),
}


@pytest.mark.parametrize("name", LABELS)
def test_labels(tmp_path, seeds, name):
    for folder in ("images", "labels", "annotations"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (200, 100)).save(tmp_path / "images/a.png")
    if name == "data.yaml":
        (tmp_path / "labels/a.txt").write_text(LABELS["labels/a.txt"])

    def read(text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        dataset = read_dataset(tmp_path)
        for photo in dataset.train + dataset.validation:
            low, high = photo.xyxy[:, :2], photo.xyxy[:, 2:]
            assert ((low >= 0) & (low < high) & (high <= photo.size)).all(), text
            assert set(photo.class_id) <= set(range(len(dataset.class_names))), text
            assert np.isfinite(photo.area).all(), text
        return dataset

    assert len(read(LABELS[name]).scored[0].xyxy)
    assert "refused" in outcomes(seeds, lambda chance: read(mutated(LABELS[name], chance)))


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
@pytest.mark.filterwarnings("ignore")
def test_images(tmp_path, seeds, field, format_):
    image, content = Image.fromarray(field[0][:24, :40]), io.BytesIO()
    image.getexif()[0x0112] = 6
    image.save(content, format_, exif=image.getexif())

    def read(chance):
        (tmp_path / "a.jpg").write_bytes(scrambled(content.getvalue(), chance))
        size, pixels = read_size(tmp_path / "a.jpg"), read_image(tmp_path / "a.jpg")
        assert (sorted(pixels.shape[:2]), pixels.shape[2]) == (sorted(size), 3)

    assert "refused" in outcomes(seeds, read)


@pytest.mark.parametrize(
    "member", ["manifest.json", "selftest.json", "selftest.jpg", "parity.json", "ranges.json"]
)
def test_bundles_whose_checksums_were_made_to_fit(tmp_path, seeds, field, member):
    with zipfile.ZipFile(STORED / "cpu.edgedet") as archive:
        good = {name: archive.read(name) for name in archive.namelist() if name != "SHA256SUMS"}

    def use(chance):
        members, path = dict(good), tmp_path / "a.edgedet"
        if member.endswith(".json"):
            members[member] = mutated(good[member].decode(), chance).encode()
        else:
            members[member] = scrambled(good[member], chance)
        sums = (f"{hashlib.sha256(members[n]).hexdigest()}  {n}\n" for n in sorted(members))
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in {**members, "SHA256SUMS": "".join(sums)}.items():
                archive.writestr(name, content)
        if member in ("parity.json", "ranges.json"):
            source = open_source(path)
            assert source.record.lines("onnxruntime/int8", traced=False)
            assert np.isfinite(list(source.ranges.values())).all()
        else:
            found = Detector(path)(field[0][:96, :96])
            assert all(isinstance(name, str) for name in found.class_name.tolist())

    assert "refused" in outcomes(seeds, use)


def test_weights_whose_checksum_was_made_to_fit(tmp_path, seeds):
    tensors, fields = load_tensors(STORED / "run/weights.safetensors")

    def load(chance):
        changed = reshaped(fields, chance)
        save_tensors(tmp_path / "a", tensors, changed if isinstance(changed, dict) else {})
        model = load_weights(tmp_path / "a")
        outputs = model(np.zeros((1, 64, 64, 3), np.uint8))
        assert outputs[0].shape[-1] == len(model.settings.class_names)

    assert "refused" in outcomes(seeds, load)


def test_run_records(tmp_path, seeds):
    def read(chance):
        (tmp_path / "run.json").write_text(mutated((STORED / "run/run.json").read_text(), chance))
        assert isinstance(read_record(tmp_path)["data"], str)

    assert "read" in outcomes(seeds, read)


def test_saved_benchmarks(cli, tmp_path, seeds):
    rows = cli("bench", STORED / "cpu.edgedet", "--seconds", 0.01, "--json").out

    def read(chance):
        (tmp_path / "a.json").write_text(mutated(rows, chance))
        assert all(row["fps"] > 0 for row in read_rows(tmp_path / "a.json"))

    assert "read" in outcomes(seeds, read)


def test_a_compilers_report_is_a_success_only_with_mapped_ops(seeds):
    report = "will run on CPU: 0\nOperator Count Status\n\nCONV_2D   12   Mapped to Edge TPU\n"
    assert parse_report(report).cause is None
    for chance in seeds:
        mapping = parse_report(garbled(report, chance))
        assert mapping.cause or (mapping.on_tpu and not mapping.on_cpu)


def test_sizes_and_durations(seeds):
    for chance in seeds:
        with contextlib.suppress(EdgedetError):
            assert all(64 <= side <= 4096 for side in parse_size(garbled("640x384", chance)))
        with contextlib.suppress(EdgedetError):
            assert 0 < parse_duration(garbled("1.5h", chance)) < float("inf")
