"""Our tiling against SAHI over Ultralytics, with the same weights, on a mosaic of 25 photos.

    .venv/bin/pip install --no-deps sahi fire termcolor
    .venv/bin/python benchmarks/versus_sahi.py --data GWHD_FOLDER --peer yolo11n-wheat.pt

Exits with 1 under 3 times the speed of SAHI over the checkpoint, or at less AP than any SAHI.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from contenders import Contender
from mosaic import mosaic
from peer_exports import imported_peer, peer_forms, peer_parser
from versus_ultralytics import PAUSE_SECONDS

from edgedet import Detections, Detector
from edgedet.cli.printing import print_table
from edgedet.data.dataset import Photo
from edgedet.data.formats import read_dataset
from edgedet.metrics.scores import score
from edgedet.runtime.tiling import TYPICAL_OBJECT_SIDE

TARGET = 3
SHIFT = (333, 217)
"""Cut from the left and the top, so that no tile is a photo."""
PEER_INPUT, TILE = 640, 1024
"""The peer learned from 1024 px photos, so both sides get tiles of that size."""
CONFIDENCE, SCORING_CONFIDENCE = 0.25, 0.01


def ours(model: str, confidence: float, frame: np.ndarray) -> Callable[[], Detections]:
    object_size = TYPICAL_OBJECT_SIDE * TILE / PEER_INPUT
    detector = Detector(model, confidence=confidence, object_size=object_size)
    return lambda: detector(frame)


def sahi(model: str, confidence: float, frame: np.ndarray) -> Callable[[], Detections]:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    loaded = AutoDetectionModel.from_pretrained(
        "ultralytics", model, confidence_threshold=confidence, device="cpu", task="detect"
    )
    rgb = frame[..., ::-1].copy()

    def detect() -> Detections:
        found = get_sliced_prediction(rgb, loaded, TILE, TILE, verbose=0).object_prediction_list
        xyxy = np.array([each.bbox.to_xyxy() for each in found])
        scores = np.array([each.score.value for each in found])
        return Detections(xyxy, scores, np.zeros(len(found), int), ("",))

    return detect


def main() -> None:
    arguments = peer_parser(__doc__).parse_args()
    dataset = read_dataset(arguments.data)
    pixels, xyxy = mosaic(dataset.scored[:25], columns=5)
    frame = pixels[SHIFT[1] :, SHIFT[0] :].copy()
    truth = Photo.labelled(Path("mosaic"), frame.shape[1::-1], xyxy - SHIFT * 2, [0] * len(xyxy))

    checkpoint, *_, fastest = peer_forms(arguments.peer, dataset, arguments.work)
    contenders = [imported_peer(arguments), checkpoint, fastest]

    def load(each: Contender, confidence: float) -> Callable[[], Detections]:
        return (ours if each.ours else sahi)(each.model, confidence, frame)

    scores = [score([truth], [load(each, SCORING_CONFIDENCE)()], 0) for each in contenders]
    loaded = [load(each, CONFIDENCE) for each in contenders]
    counts = [len(detect()) for detect in loaded]
    seconds = np.zeros((arguments.rounds, len(loaded)))
    for turn, column in np.ndindex(seconds.shape):
        time.sleep(PAUSE_SECONDS)
        started = time.perf_counter()
        loaded[column]()
        seconds[turn, column] = time.perf_counter() - started
    medians = np.median(seconds, 0)

    rows = [
        {
            "name": each.name if each.ours else f"SAHI over {each.name}",
            "map50": its.map50,
            "map50_95": its.map50_95,
            "count": count,
            "seconds": median,
            "our_lead": median / medians[0],
        }
        for each, its, count, median in zip(contenders, scores, counts, medians)
    ]
    formats = {"map50": ".3f", "map50_95": ".3f", "count": "d", "seconds": ".2f", "our_lead": ".2f"}
    print(f"{frame.shape[1]}x{frame.shape[0]} pixels, {len(truth.xyxy)} labels")
    print_table(rows, {"name": "", **formats})
    as_accurate = all(row[key] <= rows[0][key] for row in rows[1:] for key in ("map50", "map50_95"))
    sys.exit(not (as_accurate and rows[1]["our_lead"] >= TARGET))


if __name__ == "__main__":
    main()
