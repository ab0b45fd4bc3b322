"""Box terms computed at some cells only, against the graph that computes them all."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from networks import random_model

from edgedet.contract import LEAST_LOGIT
from edgedet.export.calibration import calibrate
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.models.tracing import trace
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.pipeline import Pipeline

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)


def whole_and_sparse(name, precision):
    model, profile = random_model(name), load_profile("cpu")
    graph = specialise(fold_norms(trace(model)), model.settings)
    ranges, _ = calibrate(graph, model.settings, [lambda: PIXELS[0]])
    forms = (
        each.lower(graph, precision, ranges) for each in (profile.with_whole_layers(), profile)
    )
    return model.settings, *forms


@pytest.fixture(scope="module", params=["fp32", "int8"])
def networks(request):
    settings, whole, sparse = whole_and_sparse("yolo11n", request.param)
    onnx.checker.check_model(sparse, full_check=True)
    return settings, *(OnnxRuntime(graph.SerializeToString()) for graph in (whole, sparse))


@pytest.mark.parametrize("level", range(3))
@pytest.mark.parametrize("share", [0, 0.03, 0.3, 1])
def test_cells_that_pass_keep_their_terms_and_others_are_skipped(networks, level, share):
    _, whole, sparse = networks
    logits, terms = whole(PIXELS)[2 * level : 2 * level + 2]
    best = logits.max(3)
    least = np.quantile(best, 1 - share, method="higher") if share else np.inf
    found_logits, found = sparse(PIXELS, least)[2 * level : 2 * level + 2]
    np.testing.assert_array_equal(found_logits, logits)
    agrees = np.isclose(found, terms, atol=1e-4).all(3)
    assert agrees[best >= least].all()
    assert agrees.all() == (share == 1)


def test_a_program_that_gives_only_pixels_gets_every_cell():
    _, whole, sparse = whole_and_sparse("yolo11n", "fp32")
    sessions = (onnxruntime.InferenceSession(x.SerializeToString()) for x in (whole, sparse))
    for expected, actual in zip(*(each.run(None, {"pixels": PIXELS}) for each in sessions)):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("average_boxes", [False, True])
def test_detections_are_the_same(networks, average_boxes, monkeypatch):
    settings, whole, sparse = networks
    settings = replace(settings, average_boxes=average_boxes)
    confidence = 1 / (1 + np.exp(-np.quantile(whole(PIXELS)[0].max(3), 0.9)))
    expected = Pipeline(whole, settings, confidence=confidence)(PIXELS[0])
    fed, run = [], sparse._session.run
    monkeypatch.setattr(sparse._session, "run", lambda *x: fed.append(x[1]) or run(*x))
    actual = Pipeline(sparse, settings, confidence=confidence)(PIXELS[0])
    assert len(expected) > 2
    assert np.isfinite(fed[0][LEAST_LOGIT])
    np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=1e-2)


def test_a_head_that_shares_its_features_is_left_alone():
    _, whole, sparse = whole_and_sparse("edgedet-n", "int8")
    assert sparse == whole
