"""An export from start to finish: specialise, calibrate, gate, choose a precision, bundle."""

from __future__ import annotations

import json
import logging
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from edgedet.bundle import GRAPH, PARITY, RANGES, SOURCE_GRAPH, Bundle
from edgedet.data.rendered import render_field
from edgedet.errors import EdgedetError, choices_hint
from edgedet.export.blame import worst_layers
from edgedet.export.calibration import calibrate
from edgedet.export.images import gather_images, rendered_images
from edgedet.export.parity import (
    FEWEST_OBJECTS,
    Comparison,
    Observation,
    Tolerance,
    compare,
    run_on,
)
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.export.report import ParityReport
from edgedet.export.source import Source, open_source, pack_graph
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.pipeline import Network
from edgedet.runtime.selftest import make_self_test
from edgedet.sources.images import encode_jpeg

log = logging.getLogger(__name__)

_TIMING_ROUNDS = 15
# A smaller gain is within timing noise, and not worth any loss of precision.
_WORTHWHILE_SPEED_UP = 1.15


class _RejectedError(Exception):
    """A graph did not pass the gate; the message says why."""


def export(
    path: Path,
    *,
    target: str = "cpu",
    size: tuple[int, int] | None = None,
    precision: str | None = None,
    data: Path | None = None,
    tolerance: Tolerance | None = None,
) -> Bundle:
    """With no `precision`, the fastest that passes the gate. Raises if the one asked for fails."""
    precisions = load_profile(target).precisions
    if precision is not None and precision not in precisions:
        hint = choices_hint(precision, precisions)
        raise EdgedetError(f"The {target} target has no precision '{precision}'. {hint}")
    source = open_source(path)
    if data is None and source.dataset:
        if source.dataset.exists():
            data = source.dataset
        else:
            log.warning("The run's dataset is no longer at %s; --data finds it.", source.dataset)
    job = _Export(source, target, size, data, tolerance or Tolerance())
    try:
        return job.run(precision)
    except _RejectedError as reason:
        raise EdgedetError(
            f"{path} fails the parity gate, so no bundle was made. {reason}"
        ) from None


def float_bundle(path: Path) -> Bundle:
    """FP32 with the quick check alone, for running weights that have not been exported."""
    return _Export(open_source(path), "cpu", None, None, Tolerance(), quick=True).run("fp32")


class _Export:
    def __init__(
        self,
        source: Source,
        target: str,
        size: tuple[int, int] | None,
        data: Path | None,
        tolerance: Tolerance,
        *,
        quick: bool = False,
    ) -> None:
        self._source, self._target, self._data, self._tolerance = source, target, data, tolerance
        self._settings = settings = replace(source.settings, size=size or source.settings.size)
        self._images = gather_images(data, settings) if data else rendered_images(settings)
        if quick:
            self._images = replace(self._images, checking=self._images.checking[:1])
        self._float = specialise(source.graph, settings)
        self._graphs: dict[str, bytes] = {}
        self._networks: dict[str, OnnxRuntime] = {}
        self._ranges = source.ranges
        self._report = replace(
            source.record or ParityReport(), int8_rendered=None, tolerance=tolerance, passed_over={}
        )
        plain = specialise(source.graph, settings, simplify=False)
        self._reference = self._observe(OnnxRuntime(plain.SerializeToString()))

    def run(self, precision: str | None) -> Bundle:
        self._check_float()
        if precision == "int8":
            self._check_int8()
        return self._bundle(precision or self._fastest_passing())

    def _build(self, precision: str) -> OnnxRuntime:
        graph = load_profile(self._target).lower(self._float, precision, self._ranges or {})
        self._graphs[precision] = graph.SerializeToString()
        self._networks[precision] = OnnxRuntime(self._graphs[precision])
        return self._networks[precision]

    def _observe(self, network: Network) -> Observation:
        return run_on(network, self._settings, self._images)

    def _check_float(self) -> None:
        if self._source.pytorch:
            pytorch = self._observe(self._source.pytorch)
            traced = self._float_gate(pytorch, self._reference, "Against PyTorch")
            self._report = replace(self._report, pytorch=traced)
        simplified = self._float_gate(
            self._reference, self._observe(self._build("fp32")), "In FP32"
        )
        self._report = replace(self._report, fp32=simplified)

    def _float_gate(self, reference: Observation, candidate: Observation, step: str) -> Comparison:
        comparison = compare(reference, candidate, self._settings, self._images)
        faults = comparison.faults("fp32", self._tolerance)
        if faults:
            raise _RejectedError(
                f"{step}, {' and '.join(faults)}. "
                "Upgrade onnx, onnxsim and onnxruntime, then export again."
            )
        return comparison

    def _check_int8(self) -> None:
        faults = []
        if self._data:
            self._ranges, objects = calibrate(self._float, self._settings, self._images.calibration)
            if objects < FEWEST_OBJECTS:
                faults.append(f"the source finds only {objects} objects in the calibration images")
        elif self._ranges and self._report.int8:
            faults += self._report.int8.faults("int8", self._tolerance)
        else:
            raise _RejectedError(
                "INT8 needs images to calibrate and check on. Give --data with photos or a video "
                "in which the model finds objects."
            )
        candidate = self._observe(self._build("int8"))
        comparison = compare(self._reference, candidate, self._settings, self._images)
        if self._data or comparison.box_f1 is not None:
            faults += comparison.faults("int8", self._tolerance)
        if faults:
            layers = worst_layers(self._float, self._settings, self._ranges, self._images.checking)
            raise _RejectedError(
                f"In INT8, {' and '.join(faults)}. The layers harmed most: {layers}. "
                "Give --data with photos like those in flight, use --precision fp32, "
                "or state a wider tolerance (see --help)."
            )
        if self._data:
            self._report = replace(self._report, int8=comparison)
        else:
            self._report = replace(self._report, int8_rendered=comparison)

    def _fastest_passing(self) -> str:
        try:
            self._check_int8()
        except _RejectedError as reason:
            self._ranges = self._source.ranges  # ranges that failed must not travel on
            self._report.passed_over["int8"] = str(reason)
            return "fp32"
        milliseconds = self._time_networks()
        gains = milliseconds["fp32"] > _WORTHWHILE_SPEED_UP * milliseconds["int8"]
        fastest, other = ("int8", "fp32") if gains else ("fp32", "int8")
        self._report.passed_over[other] = (
            f"It takes {milliseconds[other]:.1f} ms here, against {milliseconds[fastest]:.1f} ms."
        )
        return fastest

    def _time_networks(self) -> dict[str, float]:
        pixels = np.zeros((1, *self._settings.size[::-1], 3), np.uint8)
        best = dict.fromkeys(self._networks, float("inf"))
        for _ in range(_TIMING_ROUNDS):
            for precision, network in self._networks.items():
                started = time.perf_counter()
                network(pixels)
                best[precision] = min(best[precision], 1000 * (time.perf_counter() - started))
        return best

    def _bundle(self, precision: str) -> Bundle:
        scene = encode_jpeg(cv2.resize(render_field(0)[0], (512, 512)))
        members = {
            GRAPH: self._graphs[precision],
            SOURCE_GRAPH: pack_graph(self._source.graph, self._graphs[precision]),
            PARITY: self._report.to_json(),
            **make_self_test(self._networks[precision], self._settings.size, scene),
        }
        if self._ranges:
            members[RANGES] = json.dumps(self._ranges).encode()
        return Bundle(self._target, precision, self._settings, members)
