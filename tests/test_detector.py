"""The public API, with the shipped weights."""

import copy
import doctest
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image
from support import assert_same, photo

from edgedet import Detector, EdgedetError, zoo
from edgedet.bundle import OPENVINO_GRAPH, read_bundle
from edgedet.data.rendered import render_field
from edgedet.errors import is_installed
from edgedet.locate import locate
from edgedet.metrics.scores import score
from edgedet.runtime import detector as detector_module


@pytest.mark.parametrize("name", zoo.shipped_weights())
def test_shipped_weights_find_rendered_heads(name, field):
    found = Detector(name)(field[0])
    assert score([photo(field[1])], [found], 0).map50 > 0.9
    has_both = OPENVINO_GRAPH in read_bundle(locate(name)).members and is_installed("openvino")
    backend = "openvino" if has_both else "onnxruntime"
    assert (found.backend, found.tiles, found.capped) == (backend, 1, False)
    assert set(found.class_name) == {"wheat_head"}
    assert (np.diff(found.confidence) <= 0).all()


def test_the_docstring_example_runs():
    assert tuple(doctest.testmod(detector_module)) == (0, 1)


def test_every_form_of_one_picture_gives_the_same_detections(detector, field, tmp_path):
    image, path = field[0], tmp_path / "field.png"
    cv2.imwrite(str(path), image)
    rgb, expected = image[..., ::-1], detector(image)
    padded = np.pad(image, [(3, 3), (5, 5), (0, 0)])
    with_alpha = cv2.cvtColor(image, cv2.COLOR_BGR2BGRA)
    forms = [path, str(path), Image.fromarray(rgb), Image.open(path), with_alpha]
    for form in [*forms, np.asfortranarray(image), padded[3:-3, 5:-5], rgb.copy()[..., ::-1]]:
        assert_same(detector(form), expected)
    assert_same(detector(rgb, color="rgb"), expected)
    assert not np.array_equal(detector(rgb).confidence, expected.confidence)


@pytest.mark.parametrize("callers", [1, 3])
def test_threads_get_the_serial_results(detector, field, callers):
    frames = [field[0][: 1024 - 40 * index, 25 * index :] for index in range(12)] * 3
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Detector("edgedet-n.wheat", callers=callers), frames))
    for frame, found in zip(frames, results):
        assert_same(found, detector(frame))


def test_kept_results_never_change(detector, field):
    kept, copies = [], []
    for index in range(100):
        kept.append(detector(field[0][index:, 3 * index :]))
        copies.append(copy.deepcopy(kept[-1]))
    for found, on_arrival in zip(kept, copies):
        assert_same(found, on_arrival)


def test_a_cap_is_flagged_only_when_it_bites(detector, field):
    everything = detector(field[0])
    capped = Detector("edgedet-n.wheat", max_detections=5)(field[0])
    assert capped.capped
    assert_same(capped, everything[:5])
    assert not Detector("edgedet-n.wheat", max_detections=len(everything))(field[0]).capped


def test_the_threshold_selects_boxes_without_moving_them(detector, field):
    everything = detector(field[0])
    middle = float(everything.confidence[len(everything) // 2]) - 1e-5
    strong = Detector("edgedet-n.wheat", confidence=middle)(field[0])
    assert_same(strong, everything[everything.confidence >= middle], 1e-3)


def test_a_large_photo_is_seen_at_the_trained_scale(detector):
    image, xyxy = render_field(2, (3000, 2200))
    tiled = detector(image)
    shrunk = Detector("edgedet-n.wheat", tile=False)(image)
    assert (tiled.tiles, shrunk.tiles) == (12, 1)
    assert len(tiled) == pytest.approx(len(xyxy), rel=0.03)
    assert score([photo(xyxy)], [tiled], 0).map50 > max(
        0.95, score([photo(xyxy)], [shrunk], 0).map50
    )


@pytest.mark.parametrize(
    ("zoom", "extent", "options"),
    [
        (0.25, (3000, 2200), {"object_size": 19}),
        (0.25, (3000, 2200), {"object_size": 0.038, "ground_resolution": 0.002}),
        (4, (320, 256), {"object_size": 300}),
    ],
    ids=["from high up", "in metres", "from close by"],
)
def test_a_stated_object_size_restores_the_trained_scale(detector, zoom, extent, options):
    image, xyxy = render_field(2, extent)
    image, truth = cv2.resize(image, None, fx=zoom, fy=zoom), [photo(xyxy * zoom)]
    stated = score(truth, [Detector("edgedet-n.wheat", **options)(image)], 0)
    assert stated.map50 > 0.9
    assert stated.map50_95 > score(truth, [detector(image)], 0).map50_95


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (None, "None"),
        ([[1, 2]], "list"),
        (np.zeros((0, 10, 3), np.uint8), "shape"),
        (np.zeros((3, 64, 64), np.uint8), "shape"),
        (np.zeros((1, 64, 64, 3), np.uint8), "shape"),
        (np.full((64, 64, 3), np.nan), "float64"),
        ("absent.jpg", "absent.jpg"),
    ],
)
def test_a_bad_frame_is_an_error(detector, frame, words):
    with pytest.raises(EdgedetError, match=words):
        detector(frame)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("edgedet-n.weat", {}, "Did you mean 'edgedet-n.wheat'"),
        ("yolo11n", {}, "without weights"),
        ("edgedet-n.wheat", {"confidence": 30}, "from 0 to 1"),
        ("edgedet-n.wheat", {"confidence": float("nan")}, "from 0 to 1"),
        ("edgedet-n.wheat", {"classes": ["wheat_haed"]}, "Did you mean 'wheat_head'"),
        ("edgedet-n.wheat", {"classes": []}, "empty"),
        ("edgedet-n.wheat", {"device": "cuda"}, "for the cpu target"),
        ("edgedet-n.wheat", {"threads": 0}, "1 or more"),
        ("edgedet-n.wheat", {"object_size": float("nan")}, "above 0"),
        ("edgedet-n.wheat", {"object_size": 0.08}, "in metres with the ground resolution"),
        ("edgedet-n.wheat", {"ground_resolution": 0.01}, "object size too"),
        ("edgedet-n.wheat", {"object_size": 20, "tile": False}, "no effect"),
    ],
)
def test_bad_arguments_name_the_remedy(model, options, words):
    with pytest.raises(EdgedetError, match=words):
        Detector(model, **options)


def test_closing_twice_is_fine_and_a_later_call_is_an_error(field):
    with Detector("edgedet-n.wheat") as detector:
        detector.close()
    with pytest.raises(EdgedetError, match="closed"):
        detector(field[0])


def test_detecting_loads_nothing_heavy_and_leaves_no_telemetry(tmp_path):
    program = (
        "import sys, numpy, edgedet;"
        "edgedet.Detector('lsm-yolo.wheat')(numpy.zeros((9, 9, 3), 'uint8'));"
        "print(*{'torch', 'onnx', 'matplotlib', 'pandas', 'yaml', 'typer'} & set(sys.modules))"
    )
    # ONNX Runtime keeps quiet under CI or test variables, so pass none on.
    environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert loaded.strip() == ""
    assert list(tmp_path.iterdir()) == []
