"""Imported checkpoints, with Ultralytics itself as a black-box oracle."""

import shutil

import cv2
import numpy as np
import onnx
import pytest
import torch
from networks import enliven
from support import assert_same, detections

from edgedet import Detector, EdgedetError
from edgedet.models.ultralytics import load_checkpoint
from edgedet.sources.images import read_image


@pytest.fixture
def ultralytics(monkeypatch, tmp_path):
    for name, value in (("OFFLINE", "1"), ("AUTOINSTALL", "false"), ("CONFIG_DIR", tmp_path)):
        monkeypatch.setenv(f"YOLO_{name}", str(value))
    from PIL import Image

    opener = Image.open
    import ultralytics.nn.tasks

    Image.open = opener  # importing it patches Pillow for the whole process
    return ultralytics


def saved(ultralytics, path, definition="yolo11n.yaml", change=lambda network: None):
    torch.manual_seed(0)
    network = ultralytics.nn.tasks.DetectionModel(definition, nc=80, verbose=False)
    change(network)
    enliven(network, torch.rand(4, 3, 128, 128))
    torch.save({"model": None, "ema": network.half(), "train_args": {"imgsz": 320}}, path)
    return network.float()


def test_the_peers_checkpoint_opens_with_its_own_settings(shared):
    detector = Detector(shared / "peers/yolo11n-wheat.pt")
    settings = detector.settings
    assert (settings.confidence, settings.nms_overlap, settings.scale) == (0.25, 0.7, None)
    assert (settings.size, settings.class_names) == ((640, 640), ("wheat_head",))
    assert "AGPL" in settings.licence
    assert len(detector(shared / "data/wheat/val/006a994f7.jpg")) > 10


def as_released(network):
    """With a bias on each position conv, and the pooling pyramid's activation."""
    for name, layer in network.named_modules():
        if name.endswith("attn.pe.conv") and layer.kernel_size == (7, 7):
            layer.bias = torch.nn.Parameter(torch.randn(layer.out_channels))
        if type(layer).__name__ == "SPPF":
            layer.cv1.act = torch.nn.SiLU()


@pytest.mark.slow
@pytest.mark.parametrize("change", [as_released, lambda _: None], ids=["released", "plain"])
@pytest.mark.parametrize("name", [f"yolo{n}{size}" for n in (11, 12) for size in "nsm"])
def test_raw_outputs_equal_ultralytics(ultralytics, tmp_path, name, change):
    theirs = saved(ultralytics, tmp_path / "a.pt", f"{name}.yaml", change).double()
    ours = load_checkpoint(tmp_path / "a.pt")
    assert (ours.settings.architecture, ours.settings.size) == (name, (320, 320))
    images = torch.rand(1, 3, 96, 160).double()  # so that only a real difference shows
    with torch.no_grad():
        expected, outputs = theirs(images)[1], ours.network.double()(images)
    for key, levels in (("scores", outputs[::2]), ("boxes", outputs[1::2])):
        actual = torch.cat([x.flatten(2) for x in levels], 2)
        torch.testing.assert_close(actual, expected[key], atol=1e-4, rtol=0)
        assert actual.std(2).mean() > 0.01


@pytest.mark.slow
def test_boxes_on_real_wheat_equal_ultralytics(ultralytics, shared):
    checkpoint = shared / "peers/yolo11n-wheat.pt"
    theirs, ours = ultralytics.YOLO(checkpoint), Detector(checkpoint)
    for path in sorted((shared / "data/wheat/val").iterdir())[2:8]:
        image = read_image(path)
        boxes = theirs(image, verbose=False)[0].boxes
        assert_same(ours(image), detections(boxes.xyxy.numpy(), boxes.conf.numpy()), pixels=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("definition", ["yolo11l.yaml", "yolov8n.yaml", "yolo26n.yaml"])
def test_other_networks_are_refused(ultralytics, tmp_path, definition):
    saved(ultralytics, tmp_path / "other.pt", definition)
    with pytest.raises(
        EdgedetError, match=r"other\.pt is not a YOLO11.*another family or size.*ONNX"
    ):
        load_checkpoint(tmp_path / "other.pt")


@pytest.mark.slow
def test_another_activation_is_refused(ultralytics, tmp_path):
    def use_relu(network):
        network.model[3].act = torch.nn.ReLU()

    saved(ultralytics, tmp_path / "relu.pt", change=use_relu)
    with pytest.raises(EdgedetError, match="activation ReLU"):
        load_checkpoint(tmp_path / "relu.pt")


@pytest.mark.slow
def test_yolo12_turbo_is_refused_by_name(ultralytics, tmp_path):
    def split_qkv(network):
        attention = network.model[6].m[0][0].attn
        attention.qk = attention.qkv

    saved(ultralytics, tmp_path / "turbo.pt", "yolo12n.yaml", split_qkv)
    with pytest.raises(EdgedetError, match="YOLO12-Turbo"):
        load_checkpoint(tmp_path / "turbo.pt")


@pytest.fixture
def peer_onnx(ultralytics, shared, tmp_path):
    def export(**options):
        checkpoint = shutil.copyfile(shared / "peers/yolo11n-wheat.pt", tmp_path / "peer.pt")
        return ultralytics.YOLO(checkpoint).export(format="onnx", device="cpu", **options)

    return export


def found_by(model, image, **options):
    boxes = model(image, verbose=False, **options)[0].boxes
    return detections(boxes.xyxy.numpy(), boxes.conf.numpy(), boxes.cls.int().numpy())


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nms": True},
        {"dynamic": True},
        {"opset": 12, "simplify": False},
        {"opset": 20},
        {"quantize": 16},
        {"imgsz": (384, 640)},
    ],
    ids=str,
)
def test_each_form_of_onnx_finds_the_checkpoints_boxes(ultralytics, peer_onnx, shared, options):
    file, image = peer_onnx(**options), read_image(shared / "data/wheat/val/006a994f7.jpg")
    image = image[:614] if "imgsz" in options else image
    checkpoint = ultralytics.YOLO(shared / "peers/yolo11n-wheat.pt")
    expected = found_by(checkpoint, image, imgsz=options.get("imgsz", 640))
    detector = Detector(file)
    assert detector.settings.strides == (8, 16, 32)
    assert "AGPL" in detector.settings.licence
    assert_same(detector(image), expected, pixels=1 if "quantize" in options else 0.1)


@pytest.mark.slow
def test_an_onnx_file_passes_the_gate_for_every_target(peer_onnx, cli, shared):
    file, data = peer_onnx(imgsz=320), shared / "data/wheat"
    for target, precision in (("cpu", "int8"), ("orin-nano", "fp16"), ("coral", "int8")):
        options = (
            "--target",
            target,
            "--precision",
            precision,
            "--data",
            data,
            "--max-count-bias",
            5,
        )
        assert cli("export", file, *options, "-o", "a.edgedet").code == 0
        assert cli("eval", "a.edgedet", "--data", data, "--json").json["map50"] > 0.55
    assert cli("bench", file, "--seconds", 0.1, "--json").json[0]["fps"] > 0
    assert cli("export", "a.edgedet", "--size", 256).failed_with("fixed size", "imgsz=256,256")
    assert cli("export", peer_onnx(dynamic=True), "--size", "320x256").code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("definition", "classes", "options"),
    [
        ("yolov6n", 3, {}),
        ("yolov8n", 64, {}),
        ("yolov8n-p2", 2, {}),
        ("yolov9t", 3, {}),
        ("yolov10n", 3, {"nms": False}),
        ("yolo26n", 4, {"nms": False}),
        ("rtdetr-l", 3, {}),
    ],
)
def test_other_families_find_what_ultralytics_finds(
    ultralytics, cli, tmp_path, field, definition, classes, options
):
    is_detr, tasks = "detr" in definition, ultralytics.nn.tasks
    torch.manual_seed(0)
    kind = tasks.RTDETRDetectionModel if is_detr else tasks.DetectionModel
    network = kind(f"{definition}.yaml", nc=classes, verbose=False)
    image = field[0][:400] if is_detr else field[0]
    seen = cv2.dnn.blobFromImages([image] * 2, 1 / 255, (160, 160), swapRB=True)
    enliven(network, torch.from_numpy(seen))  # so that its scores on this image do not saturate
    torch.save({"model": network, "train_args": {}}, tmp_path / "a.pt")
    opener = ultralytics.RTDETR if is_detr else ultralytics.YOLO
    file = opener(tmp_path / "a.pt").export(format="onnx", imgsz=160, device="cpu", **options)

    expected = found_by(opener(file), image, conf=1e-6, imgsz=160)
    detector = Detector(file, confidence=1e-6)
    assert detector.settings.has_grid != is_detr
    assert detector.settings.nms_overlap == (1 if options or is_detr else 0.7)
    found, boxes = detector(image), expected.xyxy.clip(0, image.shape[1::-1] * 2)
    # Untrained weights also give boxes of no area.
    usable = (boxes[:, 2:] > boxes[:, :2]).all(1)
    rows = np.flatnonzero(usable)[:10]
    same = np.abs(found.xyxy - boxes[rows, None]).max(2) < 0.5
    same &= np.isclose(found.confidence, expected.confidence[rows, None], rtol=1e-2)
    assert (same & (found.class_id == expected.class_id[rows, None])).any(1).sum() >= 6
    assert cli("export", file, "--target", "orin-nano", "--precision", "fp32").code == 0
    if is_detr:
        assert cli("export", file, "--target", "coral").failed_with("--precision fp32")


@pytest.mark.slow
def test_an_onnx_file_that_is_no_plain_detector_is_refused(peer_onnx, cli, tmp_path):
    assert cli("export", peer_onnx(imgsz=64, batch=2)).failed_with("peer.onnx", "2 x 3")
    model = onnx.load(peer_onnx(imgsz=64))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    for change, cause in (
        ({"task": "segment"}, "task is segment"),
        ({"names": "exit()"}, "malformed"),
    ):
        onnx.helper.set_model_props(model, {**metadata, **change})
        onnx.save(model, tmp_path / "odd.onnx")
        assert cli("export", "odd.onnx").failed_with("odd.onnx", cause)
    onnx.save(model, tmp_path / "split.onnx", save_as_external_data=True)
    assert cli("export", "split.onnx").failed_with("another file")
