"""Networks with known answers, and other helpers that tests share."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgedet import Detections, zoo
from edgedet.data.dataset import Photo
from edgedet.settings import ModelSettings

_PLAIN = ModelSettings("edgedet-n", ("thing",), "", (640, 640), None, (8,), 1, 0.25, 0.55, True)


def shipped_weights():
    """All but the fastest are slow checks."""
    names = zoo.shipped_weights()
    return [pytest.param(n, marks=[pytest.mark.slow] * (n != "edgedet-n.wheat")) for n in names]


def settings(**changes):
    return replace(_PLAIN, **changes)


def outputs_for(objects, model_settings):
    """Raw outputs that hold each (box, confidence, class id) in the cell at the box's centre."""
    (stride,) = model_settings.strides
    columns, rows = (side // stride for side in model_settings.size)
    logits = np.full((1, rows, columns, len(model_settings.class_names)), -12, np.float32)
    terms = np.ones((1, rows, columns, 4), np.float32)
    for box, confidence, class_id in objects:
        box = np.array(box) / stride
        column, row = ((box[:2] + box[2:]) / 2).astype(int)
        logits[0, row, column, class_id] = np.log(confidence / (1 - confidence))
        terms[0, row, column] = (box - np.array([column, row] * 2) - 0.5) * [-1, -1, 1, 1]
    return [logits, terms]


def blob_network(model_settings):
    """Really looks at its input: finds each patch of pure blue, green or red as that class."""

    def network(pixels):
        objects = []
        for channel in range(3):
            mask = (pixels[0, ..., channel] > 160).astype(np.uint8)
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask)[2][1:]:
                class_id = channel % len(model_settings.class_names)
                objects.append(((x, y, x + width, y + height), 0.9, class_id))
        return outputs_for(objects, model_settings)

    return network


def painted(size, boxes):
    """A black frame with the boxes in blue, green and red by turns."""
    frame = np.zeros((size[1], size[0], 3), np.uint8)
    for index, (left, top, right, bottom) in enumerate(boxes):
        frame[top:bottom, left:right, index % 3] = 255
    return frame


def detections(xyxy, confidence=0.9, class_id=0, names=("thing",)):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    confidence = np.broadcast_to(np.float32(confidence), len(xyxy))
    return Detections(xyxy, confidence, np.broadcast_to(class_id, len(xyxy)), names)


def photo(xyxy, class_id=0, size=(10_000, 10_000)):
    return Photo.labelled("photo.jpg", size, xyxy, np.broadcast_to(class_id, len(xyxy)))


def random_boxes(random, count, extent=300, sides=(5, 120)):
    corners = random.uniform(0, extent, (count, 2))
    return np.hstack([corners, corners + random.uniform(*sides, (count, 2))]).astype(np.float32)


def assert_same(found, expected, pixels=0.0):
    """The same objects, though near-equal confidences may swap their order."""
    assert len(found) == len(expected) > 0
    gaps = np.abs(found.xyxy[:, None] - expected.xyxy).max(2)
    partner = gaps.argmin(1)
    assert sorted(partner) == list(range(len(found)))
    assert gaps.min(1).max() <= pixels
    assert (found.class_id == expected.class_id[partner]).all()
    np.testing.assert_allclose(found.confidence, expected.confidence[partner], atol=pixels / 100)


def training(data, *options, model="edgedet-n", output="run"):
    return ["train", model, "--data", data, "--size", 96, "-o", output, *options]
