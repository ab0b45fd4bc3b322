import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import detections, photo, random_boxes

from edgedet import EdgedetError
from edgedet.metrics.scores import best_counting_confidence, score
from edgedet.metrics.sods import SmallObjectScore, small_object_score

SIZE_AREAS = [[0, 1e10], [0, 32**2], [32**2, 64**2], [64**2, 96**2], [96**2, 1e10]]


def coco_precisions(photos, results):
    """By IoU threshold, recall, class and size."""

    def coco(rows):
        annotations = []
        for image, (xyxy, class_id, confidence) in enumerate(rows):
            for (x, y, right, bottom), category, value in zip(xyxy.tolist(), class_id, confidence):
                box = {"bbox": [x, y, right - x, bottom - y], "area": (right - x) * (bottom - y)}
                ids = {"id": len(annotations) + 1, "image_id": image, "category_id": category}
                annotations.append({**box, **ids, "score": value, "iscrowd": 0})
        index = COCO()
        index.dataset = {
            "images": [{"id": image} for image in range(len(photos))],
            "categories": [{"id": category} for category in range(3)],
            "annotations": annotations,
        }
        index.createIndex()
        return index

    truth = coco((each.xyxy, each.class_id, each.class_id) for each in photos)
    found = coco((each.xyxy, each.class_id, each.confidence) for each in results)
    evaluation = COCOeval(truth, found, "bbox")
    evaluation.params.maxDets, evaluation.params.areaRng = [10_000], SIZE_AREAS
    evaluation.evaluate()
    evaluation.accumulate()
    return np.ma.masked_less(evaluation.eval["precision"][..., 0], 0)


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
        photos.append(photo(xyxy, class_id))
        results.append(detections(boxes, tied, classes, names=("a", "b", "c")))

    expected, scores = coco_precisions(photos, results), score(photos, results, 0.5)
    assert scores.map50 == pytest.approx(expected[0, ..., 0].mean(), abs=1e-9)
    assert scores.map50_95 == pytest.approx(expected[..., 0].mean(), abs=1e-9)
    ssap = np.ma.average(expected[0, ..., 1:].mean((0, 1)), weights=[4, 3, 2, 1])
    assert small_object_score(photos, results, 0.5).ssap == pytest.approx(ssap, abs=1e-9)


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
    assert (scores.count_mae, scores.count_bias) == (2, 0.5)
    assert (scores.precision, scores.recall) == (0.5, 0.75)
    assert best_counting_confidence(photos, results) == pytest.approx(0.45, abs=0.011)


def test_no_detections_score_zero_and_no_objects_is_an_error():
    scores = score([photo(row_of_boxes(3))], [detections([])], 0.5)
    assert (scores.map50, scores.precision, scores.count_bias) == (0, None, -1)
    with pytest.raises(EdgedetError, match="no boxes"):
        score([photo([])], [detections([])], 0.5)


def test_sods_parts():
    assert SmallObjectScore(0.761, 0.198, 0.782).sods == pytest.approx(0.782, abs=5e-4)
    tiny, large = row_of_boxes(4), row_of_boxes(1, side=100)
    results = [detections([*tiny[:3], (50, 50, 60, 60)]), detections([(500, 500, 600, 600)])]
    parts = small_object_score([photo(tiny), photo(large)], results, 0.5)
    assert parts.dsfpr == 0.25
    assert parts.sorms == pytest.approx(0.75 * 0.4 / 0.5)
