"""Imported checkpoints, with Ultralytics itself as a black-box oracle."""

import numpy as np
import pytest
import torch
from networks import enliven
from support import assert_same, detections

from edgedet import Detector, EdgedetError
from edgedet.models.network import network_input
from edgedet.models.ultralytics import load_checkpoint
from edgedet.runtime.decode import decode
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


@pytest.mark.slow
@pytest.mark.parametrize("activation", [torch.nn.SiLU, torch.nn.Identity])
def test_raw_outputs_equal_ultralytics(ultralytics, tmp_path, activation):
    def set_pooling(network):
        network.model[9].cv1.act = activation()

    theirs = saved(ultralytics, tmp_path / "a.pt", change=set_pooling)
    ours = load_checkpoint(tmp_path / "a.pt")
    assert ours.settings.size == (320, 320)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
    with torch.no_grad():
        expected = theirs(network_input(torch.from_numpy(pixels)))[0][0].T.numpy()
    found = decode(ours(pixels), ours.settings.strides, 0)
    low, high = found.xyxy[:, :2], found.xyxy[:, 2:]
    np.testing.assert_allclose(
        np.hstack([(low + high) / 2, high - low]), expected[:, :4], atol=0.02
    )
    np.testing.assert_allclose(found.confidence, expected[:, 4:].max(1), atol=1e-4)
    assert (found.class_id == expected[:, 4:].argmax(1)).all()


@pytest.mark.slow
def test_boxes_on_real_wheat_equal_ultralytics(ultralytics, shared):
    checkpoint = shared / "peers/yolo11n-wheat.pt"
    theirs, ours = ultralytics.YOLO(checkpoint), Detector(checkpoint)
    for path in sorted((shared / "data/wheat/val").iterdir())[2:8]:
        image = read_image(path)
        boxes = theirs(image, verbose=False)[0].boxes
        assert_same(ours(image), detections(boxes.xyxy.numpy(), boxes.conf.numpy()), pixels=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("definition", ["yolo11s.yaml", "yolov8n.yaml", "yolo26n.yaml"])
def test_other_networks_are_refused(ultralytics, tmp_path, definition):
    saved(ultralytics, tmp_path / "other.pt", definition)
    with pytest.raises(EdgedetError, match=r"other\.pt is not a YOLO11n.*another family or size"):
        load_checkpoint(tmp_path / "other.pt")


@pytest.mark.slow
def test_another_activation_is_refused(ultralytics, tmp_path):
    def use_relu(network):
        network.model[3].act = torch.nn.ReLU()

    saved(ultralytics, tmp_path / "relu.pt", change=use_relu)
    with pytest.raises(EdgedetError, match="activation ReLU"):
        load_checkpoint(tmp_path / "relu.pt")
