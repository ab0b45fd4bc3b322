"""Every test that needs a real Jetson: each shipped model in each form that the board can run."""

from __future__ import annotations

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from edgedet.bundle import PLUGIN_GRAPH, Bundle
from edgedet.errors import EdgedetError
from edgedet.export.exporter import export
from edgedet.export.images import rendered_images
from edgedet.export.parity import Tolerance, compare, run_on
from edgedet.runtime.backends import open_backend
from edgedet.runtime.backends.tensorrt.cuda import installed_libraries
from edgedet.runtime.backends.tensorrt.engines import ProvenEngine, open_engine
from edgedet.runtime.detections import Detections
from edgedet.runtime.lane import StageSeconds
from edgedet.runtime.pipeline import Pipeline

log = logging.getLogger(__name__)

_PRECISIONS = ("fp16", "int8", "fp32")
_TIMED_ROUNDS = 10


@dataclass(frozen=True)
class Form:
    precision: str
    device: str
    plugin: bool
    cuda_library: str


def run_board_test(model: Path, target: str) -> Iterator[dict[str, Any]]:
    """One result for each form. A failure is a result too, and the rest go on."""
    reference = export(model, target="cpu", precision="fp32")
    for precision in _PRECISIONS:
        try:
            bundle = export(model, target=target, precision=precision)
        except EdgedetError as error:
            yield {"precision": precision, "faults": [str(error)]}
            continue
        for form in _forms(bundle):
            log.info("Testing %s.", form)
            try:
                yield {**vars(form), **_test(form, bundle, reference)}
            except EdgedetError as error:
                yield {**vars(form), "faults": [str(error)]}


def _forms(bundle: Bundle) -> Iterator[Form]:
    first, *others = installed_libraries()
    usual = Form(bundle.precision, "cuda", PLUGIN_GRAPH in bundle.members, first)
    yield usual
    if usual.plugin:
        yield replace(usual, plugin=False)
    if bundle.precision == "fp16":
        yield from (replace(usual, cuda_library=library) for library in others)
        if bundle.target == "xavier-nx":
            yield replace(usual, device="dla0")


def _test(form: Form, bundle: Bundle, reference: Bundle) -> dict[str, Any]:
    if not form.plugin:
        members = {name: data for name, data in bundle.members.items() if name != PLUGIN_GRAPH}
        bundle = replace(bundle, members=members)
    settings, images = bundle.settings, rendered_images(bundle.settings)
    expected = run_on(open_backend(reference, "cpu", None).networks[0], settings, images)
    started = time.perf_counter()
    engine = open_engine(bundle, form.device, retry=True, cuda_library=form.cuda_library)
    opened = time.perf_counter()
    try:
        parity = compare(expected, run_on(engine.contexts[0], settings, images), settings, images)
        faults = parity.faults("fp16" if form.precision == "fp32" else form.precision, Tolerance())
        if form.plugin and not engine.plugin_library:
            faults.append("it ran without the plugin; the log says why")
        speed, repeatable = _exercise(engine, bundle, [load() for load in images.checking])
        if not repeatable:
            faults.append("threads or repeated frames gave different boxes")
    finally:
        engine.close()
    return {"faults": faults, "parity": parity.summary(), "open_s": opened - started, **speed}


def _exercise(
    engine: ProvenEngine, bundle: Bundle, frames: Sequence[np.ndarray]
) -> tuple[dict[str, float], bool]:
    """The speed one frame at a time and from four threads, and whether all results agree."""
    pipeline = Pipeline(engine.contexts, bundle.settings, confidence=bundle.settings.confidence)
    frames = list(frames) * _TIMED_ROUNDS
    stages = [StageSeconds() for _ in frames]
    serial = [pipeline.submit(frame, seconds)() for frame, seconds in zip(frames, stages)]
    with ThreadPoolExecutor(4) as pool:
        started = time.perf_counter()
        threaded = list(pool.map(pipeline, frames))
        overlapped = time.perf_counter() - started
    speed = {
        f"{stage}_ms": 1000 * float(np.median([vars(each)[stage] for each in stages]))
        for stage in vars(stages[0])
    }
    return {**speed, "overlapped_fps": len(frames) / overlapped}, all(map(_same, serial, threaded))


def _same(first: Detections, second: Detections) -> bool:
    return np.array_equal(first.xyxy, second.xyxy)
