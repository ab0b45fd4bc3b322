"""pycocotools on our photos and detections. The scoring benchmark uses it too."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgedet.boxes import areas


def _index(photos, classes, rows):
    annotations = []
    for image, crowd, *columns in rows:
        for (x, y, right, bottom), category, area, value in zip(*(c.tolist() for c in columns)):
            box = {"bbox": [x, y, right - x, bottom - y], "area": area, "iscrowd": crowd}
            ids = {"id": len(annotations) + 1, "image_id": image, "category_id": category}
            annotations.append({**box, **ids, "score": value})
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(photos))],
        "categories": [{"id": category} for category in range(classes)],
        "annotations": annotations,
    }
    index.createIndex()
    return index


def coco_evaluation(photos, results, area_ranges):
    """Ready to evaluate, with no cap on detections."""
    truth = [(n, 0, p.xyxy, p.class_id, p.area, p.area) for n, p in enumerate(photos)]
    truth += [
        (n, 1, p.crowds, p.crowd_class_id, *[areas(p.crowds)] * 2) for n, p in enumerate(photos)
    ]
    found = [
        (n, 0, r.xyxy, r.class_id, areas(r.xyxy.astype(float)), r.confidence)
        for n, r in enumerate(results)
    ]
    classes = len(results[0].class_names)
    evaluation = COCOeval(_index(photos, classes, truth), _index(photos, classes, found), "bbox")
    evaluation.params.maxDets, evaluation.params.areaRng = [10_000], area_ranges
    return evaluation


def precisions_of(evaluation):
    """By IoU threshold, recall, class and size."""
    evaluation.evaluate()
    evaluation.accumulate()
    return np.ma.masked_less(evaluation.eval["precision"][..., 0], 0)


def coco_precisions(photos, results, area_ranges):
    return precisions_of(coco_evaluation(photos, results, area_ranges))
