"""Letterbox, decoding, NMS and tiling, against networks with known answers."""

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support import blob_network, outputs_for, painted, random_boxes, settings

from edgedet import EdgedetError
from edgedet.boxes import iou, overlapping_pairs
from edgedet.runtime import nms
from edgedet.runtime.decode import Candidates, decode
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.tiling import needs_tiles

seeds = st.integers(0, 2**32 - 1)
FULL_HD = np.zeros((1080, 1920, 3), np.uint8)


def planted(objects, **changes):
    outputs = outputs_for(objects, settings(**changes))
    return Pipeline(lambda _: outputs, settings(**changes), confidence=0.25)


def looking(**changes):
    return Pipeline(blob_network(settings(**changes)), settings(**changes), confidence=0.25)


def assert_boxes(found, expected, pixels):
    assert len(found) == len(expected)
    assert np.abs(found.xyxy[:, None] - np.array(expected)).max(2).min(0).max() <= pixels


@pytest.mark.parametrize(
    ("in_network", "in_frame"),
    [
        ((100, 240, 200, 340), (300, 300, 600, 600)),
        ((308.4, 376.3, 463.9, 500.4), (925.2, 708.9, 1391.7, 1080)),
    ],
    ids=["inside", "just into the padding"],
)
def test_boxes_return_to_the_frame(in_network, in_frame):
    assert_boxes(planted([(in_network, 0.9, 0)])(FULL_HD), [in_frame], 0.01)


def test_a_box_wholly_in_the_padding_is_dropped():
    assert len(planted([((100, 20, 200, 100), 0.9, 0)])(FULL_HD)) == 0


@given(st.integers(60, 1500), st.integers(60, 1500), st.sampled_from([(320, 320), (384, 192)]))
def test_any_frame_shape_maps_back(width, height, size):
    pipeline = looking(size=size)
    pipeline(np.full((300, 200, 3), 255, np.uint8))  # must leave nothing on the canvas
    box = (width // 4, height // 3, 3 * width // 4, height)
    one_network_pixel = max(width / size[0], height / size[1], 1)
    assert_boxes(pipeline(painted((width, height), [box])), [box], one_network_pixel)


def test_900_objects_are_all_reported():
    boxes = [(x, y, x + 12, y + 12) for x in range(0, 630, 21) for y in range(0, 630, 21)]
    assert len(boxes) == 900
    assert_boxes(looking()(painted((640, 640), boxes)), boxes, 0.01)


@pytest.mark.slow
def test_30000_candidates_give_the_same_whole_result_every_time():
    random = np.random.default_rng(0)
    logits = random.uniform(0, 4, (1, 100, 300, 1)).astype(np.float32)
    outputs = [logits, random.uniform(4, 9, (1, 100, 300, 4)).astype(np.float32)]
    pipeline = Pipeline(lambda _: outputs, settings(size=(2400, 800)), confidence=0.25)
    results = [pipeline(np.zeros((800, 2400, 3), np.uint8)) for _ in range(8)]
    candidates = decode(outputs, [8], 0.25)
    assert len(candidates.xyxy) == 30_000
    kept = torchvision.ops.nms(*map(torch.from_numpy, candidates[:2]), 0.55)
    assert len(results[0]) == len(kept) > 1000
    assert all(np.array_equal(found.xyxy, results[0].xyxy) for found in results)


@pytest.mark.parametrize("value", [np.nan, np.inf, 0])
@pytest.mark.parametrize("spoiled", [(0,), (1,), (0, 1)], ids=["logits", "boxes", "both"])
def test_a_broken_backend_is_an_error_and_not_an_empty_scene(value, spoiled):
    outputs = outputs_for([((10, 200, 50, 250), 0.9, 0)], settings())
    for index in spoiled:
        outputs[index].fill(value)
    with pytest.raises(EdgedetError, match="network returned"):
        Pipeline(lambda _: outputs, settings(), confidence=0.6)(FULL_HD)


@given(seeds, st.integers(0, 400), st.integers(1, 4), st.floats(0.2, 0.8))
def test_nms_equals_torchvision(seed, count, classes, overlap):
    random = np.random.default_rng(seed)
    scores = ((1 + random.permutation(count)) / 500).astype(np.float32)
    found = Candidates(random_boxes(random, count) - 50, scores, random.integers(0, classes, count))
    expected = torchvision.ops.batched_nms(*map(torch.from_numpy, found), overlap)
    assert np.array_equal(nms.suppress(found, 0, overlap).xyxy, found.xyxy[expected.numpy()])


@given(seeds, st.sampled_from([30, 900]))
def test_averaging_equals_its_definition(seed, count):
    random = np.random.default_rng(seed)
    scores = random.uniform(0.1, 1, count).astype(np.float32)
    voters = Candidates(random_boxes(random, count), scores, random.integers(0, 2, count))
    kept = nms.suppress(voters, 0.2, 0.5)
    averaged = nms.average(kept, voters, 0.5)
    for row in range(0, len(kept.xyxy), 17):
        agrees = (iou(kept.xyxy[row], voters.xyxy) - 0.5).clip(0)
        agrees *= voters.class_id == kept.class_id[row]
        weights = (scores - nms.VOTER_SHARE * kept.confidence[row]).clip(0) * agrees
        assert averaged.xyxy[row] == pytest.approx(np.average(voters.xyxy, 0, weights), abs=1e-3)


@given(seeds, st.integers(0, 700), st.integers(0, 700))
def test_overlapping_pairs_equal_the_full_matrix(seed, rows, columns):
    random = np.random.default_rng(seed)
    first, second = (random_boxes(random, n, extent=1500).astype(float) for n in (rows, columns))
    expected = torchvision.ops.box_iou(torch.from_numpy(first), torch.from_numpy(second)).numpy()
    actual = np.zeros_like(expected)
    row, column, overlap = overlapping_pairs(first, second, 0.1)
    actual[row, column] = overlap
    np.testing.assert_allclose(actual, expected * (expected >= 0.1))


def test_wheat_is_tiled_only_over_2048_px_and_an_import_never():
    assert not needs_tiles((2048, 2048), (512, 512), 0.5)
    assert needs_tiles((2049, 1000), (512, 512), 0.5)
    assert not needs_tiles((9000, 9000), (640, 640), None)


@given(seeds)
def test_tiles_find_each_object_once_wherever_seams_fall(seed):
    random = np.random.default_rng(seed)
    size = random.integers(700, 1000, 2)
    boxes = []
    for x in range(0, size[0] - 200, 200):
        for y in range(0, size[1] - 200, 200):
            sides = random.integers(12, 190, 2)
            corner = np.array([x, y]) + random.integers(0, 195 - sides)
            boxes.append((*corner, *(corner + sides)))
    found = looking(size=(160, 160), scale=1.0)(painted(size, boxes))
    assert found.tiles > 1
    assert_boxes(found, boxes, 7)


def test_tiles_keep_touching_objects_apart_and_a_bus_whole():
    people = [(100 + 12 * index, 570, 112 + 12 * index, 582) for index in range(10)]
    boxes = [*people, (1200, 700, 2700, 1300)]
    assert_boxes(looking(scale=1.0)(painted((3840, 2160), boxes)), boxes, 6)
