"""Tiling a large picture of real wheat, against the photos that it was made of."""

import numpy as np
import pytest
from support import detections

from edgedet.boxes import iou
from edgedet.sources.images import list_images, read_image

SIDE, COLUMNS = 1024, 5
MARGIN = 100
"""Nearer a photo's edge than this, a head is cut and has another photo beside it."""


def is_inner(xyxy):
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2 % SIDE
    return ((centres > MARGIN) & (centres < SIDE - MARGIN)).all(1)


def share_found(boxes, among, least_confidence):
    """Of the confident boxes. Doubtful ones come and go when a photo moves by a pixel."""
    sure = boxes.xyxy[is_inner(boxes.xyxy) & (boxes.confidence > least_confidence)]
    assert len(sure) > 300
    return (iou(sure[:, None], among.xyxy).max(1) > 0.5).mean()


@pytest.mark.parametrize("shift", [(333, 517), (701, 150)])
def test_a_mosaic_gives_the_boxes_of_its_photos(detector, shared, shift):
    photos = [read_image(path) for path in list_images(shared / "data/wheat/val")[: COLUMNS**2]]
    mosaic = np.zeros((COLUMNS * SIDE + shift[1], COLUMNS * SIDE + shift[0], 3), np.uint8)
    boxes, confidences = [], []
    for number, photo in enumerate(photos):
        y, x = SIDE * np.array(divmod(number, COLUMNS))
        mosaic[y + shift[1] :, x + shift[0] :][:SIDE, :SIDE] = photo
        found = detector(photo)
        boxes.append(found.xyxy + np.array([x, y, x, y]))
        confidences.append(found.confidence)
    one_by_one = detections(np.vstack(boxes), np.concatenate(confidences))

    found = detector(mosaic)
    tiled = detections(found.xyxy - np.array(shift * 2), found.confidence)
    assert found.tiles > len(photos)
    assert is_inner(tiled.xyxy).sum() == pytest.approx(is_inner(one_by_one.xyxy).sum(), rel=0.03)
    for first, second in ((tiled, one_by_one), (one_by_one, tiled)):
        assert share_found(first, second, 0) > 0.92
        assert share_found(first, second, 1.5 * detector.confidence) > 0.96
