from dataclasses import replace

import numpy as np
import pytest
from coco_reference import coco_precisions
from hypothesis import given
from hypothesis import strategies as st
from support import detections, photo, random_boxes

from edgedet import EdgedetError
from edgedet.boxes import share_inside
from edgedet.metrics.confusion import confusion_matrix
from edgedet.metrics.counts import best_counting_confidence, count_scores
from edgedet.metrics.report import full_report
from edgedet.metrics.scores import score
from edgedet.metrics.sods import SmallObjectScore

SIDES = [(0, 1e5), (0, 32), (32, 96), (96, 1e5), (0, 32), (32, 64), (64, 96), (96, 1e5)]


@given(st.integers(0, 2**32 - 1))
def test_scores_equal_pycocotools(seed):
    random = np.random.default_rng(seed)
    photos, results = [], []
    for count in (random.integers(1, 40), 0, random.integers(0, 15)):
        xyxy, class_id = random_boxes(random, count), random.integers(0, 3, count)
        copied = random.integers(0, max(count, 1), count * 2)
        near = xyxy[copied] + random.uniform(-2.4, 2.4, (len(copied), 4))
        boxes = np.vstack([near, random_boxes(random, 8)])
        classes = np.append(class_id[copied], random.integers(0, 3, 8))
        tied = random.integers(1, 30, len(boxes)) / 30
        labelled = photo(xyxy, class_id)
        crowds = {"crowds": random_boxes(random, 2, 200, (50, 200)), "crowd_class_id": np.arange(2)}
        photos.append(
            replace(labelled, area=labelled.area * random.uniform(0.5, 1, count), **crowds)
        )
        results.append(detections(boxes, tied, classes, names=("a", "b", "c")))

    expected = coco_precisions(photos, results, np.square(SIDES).tolist())
    report, overall = full_report(photos, results, 0.5), expected[..., 0]
    assert score(photos, results, 0.5).map50_95 == report["map50_95"]
    assert [report[key] for key in ("map50", "map75", "map50_95")] == pytest.approx(
        [overall[0].mean(), overall[5].mean(), overall.mean()], abs=1e-9
    )
    for name, row in report["per_class"].items():
        assert row["map50_95"] == pytest.approx(overall[..., "abc".index(name)].mean(), abs=1e-9)
    for size, row in enumerate(report["by_size"].values(), 1):
        assert (row["map50_95"] if row else -1) == pytest.approx(
            np.ma.filled(expected[..., size].mean(), -1), abs=1e-9
        )
    ssap = np.ma.average(expected[0, ..., 4:].mean((0, 1)), weights=[4, 3, 2, 1])
    assert report["ssap"] == pytest.approx(ssap, abs=1e-9)


def row_of_boxes(count, side=10):
    return [
        (200 * (i % 40), 200 * (i // 40), 200 * (i % 40) + side, 200 * (i // 40) + side)
        for i in range(count)
    ]


def test_150_perfect_boxes_score_one():
    scores = score([photo(row_of_boxes(150))], [detections(row_of_boxes(150))], 0.5)
    assert (scores.map50, scores.map50_95, scores.recall, scores.count_mae) == (1, 1, 1, 0)


def test_counts_and_their_best_threshold():
    photos = [photo(row_of_boxes(2)), photo(row_of_boxes(2))]
    results = [detections(row_of_boxes(5), [0.9, 0.6, 0.3, 0.3, 0.3]), detections(row_of_boxes(1))]
    scores = score(photos, results, 0.2)
    assert (scores.count_mae, full_report(photos, results, 0.2)["count_bias"]) == (2, 0.5)
    assert (scores.precision, scores.recall) == (0.5, 0.75)
    assert best_counting_confidence(photos, results) == pytest.approx(0.45, abs=0.011)


def test_no_detections_score_zero_and_no_objects_is_an_error():
    scores = score([photo(row_of_boxes(3))], [detections([])], 0.5)
    assert (scores.map50, scores.precision, scores.count_mae) == (0, None, 3)
    with pytest.raises(EdgedetError, match="no boxes"):
        score([photo([])], [detections([])], 0.5)


def test_sods_parts():
    assert SmallObjectScore(0.761, 0.198, 0.782).sods == pytest.approx(0.782, abs=5e-4)
    tiny, large = row_of_boxes(4), row_of_boxes(1, side=100)
    results = [detections([*tiny[:3], (50, 50, 60, 60)]), detections([(500, 500, 600, 600)])]
    parts = full_report([photo(tiny), photo(large)], results, 0.5)
    assert parts["dsfpr"] == 0.25
    assert parts["sorms"] == pytest.approx(0.75 * 0.4 / 0.5)


def test_count_scores_and_how_often_their_intervals_hold_the_truth():
    scores = count_scores(np.array([12, 18, 33]), np.array([10, 20, 30]))
    assert [scores[f"count_{name}"] for name in ("mae", "rmse", "bias", "r2")] == pytest.approx(
        [7 / 3, (17 / 3) ** 0.5, 0.05, 1 - 17 / 200]
    )
    alone = count_scores(np.array([4]), np.array([5]))
    assert (alone["count_r2"], alone["count_intervals"]["count_mae"]) == (None, None)

    random, held = np.random.default_rng(0), 0
    for _ in range(200):
        true = random.integers(20, 60, 60)
        low, high = count_scores(true + random.normal(0, 3, 60), true)["count_intervals"][
            "count_rmse"
        ]
        held += low <= 3 <= high
    assert 176 <= held <= 198


def test_a_detection_in_an_ignored_region_is_neither_hit_nor_false_alarm():
    labelled = replace(photo([(200, 200, 220, 220)]), ignored=np.array([[0.0, 0, 100, 100]]))
    inside, partly_inside = (10, 10, 30, 30), (96, 0, 106, 10)
    for extra, precision in ((inside, 1), (partly_inside, 0.5)):
        scores = score([labelled], [detections([extra, (200, 200, 220, 220)], [0.9, 0.8])], 0.5)
        assert (scores.precision, scores.map50, scores.count_mae) == (
            precision,
            precision,
            2 - 2 * precision,
        )


@given(st.integers(0, 999))
def test_the_share_inside_overlapping_regions_equals_a_pixel_count(seed):
    regions, boxes = np.split(
        random_boxes(np.random.default_rng(seed), 12, 60, (2, 40)).astype(int), [4]
    )
    mask = np.zeros((100, 100))
    for left, top, right, bottom in regions:
        mask[top:bottom, left:right] = 1
    expected = [mask[top:bottom, left:right].mean() for left, top, right, bottom in boxes]
    assert share_inside(boxes, regions) == pytest.approx(expected)


def test_visdrones_protocol_caps_each_photo_and_takes_the_whole_area():
    boxes, names = row_of_boxes(600), ("a", "b")
    photos = [photo(boxes), photo(boxes[:3], [0, 1, 1])]
    miss = (50, 50, 60, 60)
    results = [
        detections(boxes, np.linspace(0.9, 0.3, 600), names=names),
        detections([boxes[1], miss, boxes[2]], [0.9, 0.8, 0.7], 1, names),
    ]
    scores = full_report(photos, results, 0.5, "visdrone")["visdrone"]
    first, second = 500 / 601, (1 + 2 / 3) / 2
    assert [scores["ap"], scores["ap50"]] == pytest.approx([(first + second) / 2] * 2)
    assert scores["ap_by_photos"] == pytest.approx((2 * first + second) / 3)
    assert scores["ar1"] == pytest.approx((1 / 601 + 1 / 2) / 2)
    assert scores["ar100"] == pytest.approx((100 / 601 + 1) / 2)


def test_gwhds_protocol_and_each_sites_own_scores():
    boxes = row_of_boxes(4)
    photos = [
        replace(photo(xyxy), site=site)
        for xyxy, site in ((boxes, "a"), ([], "a"), (boxes[:1], "b"), ([], "c"))
    ]
    results = [
        detections(xyxy)
        for xyxy in ([*boxes[:3], (50, 50, 60, 60)], [], [(0, 0, 10, 6.2)], boxes[:2])
    ]
    report = full_report(photos, results, 0.5, "gwhd")
    assert report["gwhd"] == pytest.approx(
        {
            "domain_accuracy_2021": ((0.6 + 1) / 2 + 1 + 0) / 3,
            "precision_2020": (0.6 + 1 + 0.5 + 0) / 4,
        }
    )
    sites = report["per_site"]
    assert (sites["a"]["recall"], sites["b"]["map75"], sites["c"]["count_mae"]) == (0.75, 0, 2)
    assert set(sites["a"]) == set(report) - {"per_site"}


def test_the_confusion_matrix():
    boxes = row_of_boxes(5)
    found = detections(
        [*boxes[:2], boxes[0], boxes[3], boxes[4]],
        [0.9, 0.9, 0.95, 0.9, 0.1],
        [0, 1, 1, 0, 0],
        ("a", "b"),
    )
    counts = confusion_matrix([photo(boxes[:3], [0, 0, 1])], [found], 0.5)
    assert counts.tolist() == [[1, 1, 0], [0, 0, 1], [1, 1, 0]]
