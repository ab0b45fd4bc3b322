"""An export from start to finish: gather images, gate, choose a precision, bundle."""

from __future__ import annotations

import json
import logging
from dataclasses import replace
from pathlib import Path

import cv2
import onnx

from edgedet.bundle import (
    GRAPH,
    OPENVINO_GRAPH,
    PARITY,
    PLUGIN_GRAPH,
    RANGES,
    SOURCE_GRAPH,
    TFLITE,
    TUNING,
    Bundle,
)
from edgedet.data.rendered import render_field
from edgedet.errors import EdgedetError, choices_hint, needs_extra
from edgedet.export.cpu import WORTHWHILE_SPEED_UP, Timed, time_on_each_back_end
from edgedet.export.gate import Candidate, Gate, RejectedError
from edgedet.export.images import gather_images, rendered_images
from edgedet.export.parity import Tolerance
from edgedet.export.passes.compact import compact
from edgedet.export.passes.deform import has_deform_convs
from edgedet.export.profile import load_profile
from edgedet.export.report import ParityReport
from edgedet.export.source import Source, open_source, pack_graph
from edgedet.runtime.backends.open_vino import OpenVino
from edgedet.runtime.selftest import make_self_test
from edgedet.sources.images import encode_jpeg

log = logging.getLogger(__name__)


def export(
    path: Path,
    *,
    target: str = "cpu",
    size: tuple[int, int] | None = None,
    precision: str | None = None,
    data: Path | None = None,
    tolerance: Tolerance | None = None,
) -> Bundle:
    """With no `precision`, the target's default. Raises if the gate is not passed."""
    gate, precision = open_gate(path, target, size, precision, data, tolerance or Tolerance())
    return _Export(gate, target).run(path, precision)


def open_gate(
    path: Path,
    target: str,
    size: tuple[int, int] | None,
    precision: str | None,
    data: Path | None,
    tolerance: Tolerance,
) -> tuple[Gate, str]:
    """With the precision to use."""
    profile = load_profile(target)
    if precision is not None and precision not in profile.precisions:
        hint = choices_hint(precision, profile.precisions)
        raise EdgedetError(f"The {target} target has no precision '{precision}'. {hint}")
    source, precision = open_source(path), precision or profile.default_precision
    _check_imported(path, source, size, precision)
    if profile.backend == "tflite":
        with needs_extra("export", "Exporting for Coral, which takes Python 3.11 or later,"):
            from edgedet.export.coral import refuse_sampling
        refuse_sampling(source)
    if data is None and source.dataset:
        if source.dataset.exists():
            data = source.dataset
        else:
            log.warning("The run's dataset is no longer at %s; --data finds it.", source.dataset)
    settings = replace(source.settings, size=size or source.settings.size)
    images = gather_images(data, settings) if data else rendered_images(settings)
    gate = Gate(source, settings, profile, images, tolerance)
    return gate, precision if settings.has_grid else "fp32"


def _check_imported(
    path: Path, source: Source, size: tuple[int, int] | None, precision: str
) -> None:
    if (
        size
        and size != source.settings.size
        and source.graph.graph.input[0].type.tensor_type.shape.dim[2].dim_value
    ):
        raise EdgedetError(
            f"{path} comes from an ONNX file of one fixed size. Leave out --size, or export it "
            f"from Ultralytics again with imgsz={size[1]},{size[0]}."
        )
    if not source.settings.has_grid and precision not in ("fp32", "fastest"):
        raise EdgedetError(
            f"{path} decodes its boxes inside its graph, which {precision.upper()} would spoil. "
            "Export it with --precision fp32, for the CPU or a Jetson."
        )


def float_bundle(path: Path) -> Bundle:
    """FP32 with the quick check alone, for running weights that have not been exported."""
    source = open_source(path)
    images = rendered_images(source.settings)
    images = replace(images, checking=images.checking[:1])
    profile = replace(load_profile("cpu"), for_openvino={})
    gate = Gate(source, source.settings, profile, images, Tolerance())
    return _Export(gate, "cpu").run(path, "fp32")


def _cost(timed: Timed) -> float:
    return timed.milliseconds * (WORTHWHILE_SPEED_UP if timed.candidate.precision == "int8" else 1)


class _Export:
    def __init__(self, gate: Gate, target: str) -> None:
        self._gate, self._target = gate, target
        self._source, self._settings, self._profile = gate.source, gate.settings, gate.profile
        record = gate.source.record or ParityReport()
        self._report = replace(record, tolerance=gate.tolerance, passed_over={})
        self._ranges, self._tuning = gate.source.ranges, gate.source.tuning
        self._for_openvino: Candidate | None = None

    def run(self, path: Path, precision: str) -> Bundle:
        try:
            if self._source.pytorch:
                self._report.pytorch = self._gate.against_pytorch(self._source.pytorch)
            chosen = self._choose(precision)
        except RejectedError as reason:
            raise EdgedetError(
                f"{path} fails the parity gate, so no bundle was made. {reason}"
            ) from None
        self._record(chosen)
        self._report.own, self._report.notes = chosen.comparison, list(chosen.notes)
        return self._bundle(chosen)

    def _choose(self, precision: str) -> Candidate:
        if self._profile.backend == "tflite":
            from edgedet.export.coral import int8_for_coral

            return int8_for_coral(self._gate)
        fp32 = self._gate.fp32()
        if self._profile.for_openvino:
            return self._fastest_on_cpu(fp32, precision)
        if precision == "fp32":
            return fp32
        return self._gate.fp16() if precision == "fp16" else self._gate.int8()

    def _record(self, passed: Candidate, backend: str | None = None) -> None:
        """Keep what was measured on given images, for later exports to cite."""
        if passed.comparison.rendered:
            return
        report, scheme = self._report, f"{backend or self._profile.backend}/{passed.precision}"
        if passed.ranges and passed.ranges != self._ranges:
            self._ranges, self._tuning, report.spared_layers = passed.ranges, None, []
            report.records = {s: r for s, r in report.records.items() if not s.endswith("int8")}
        report.records = {**report.records, scheme: passed.comparison}
        shifts = {**report.logit_shifts, scheme: passed.shift}
        report.logit_shifts = {s: x for s, x in shifts.items() if x and s in report.records}
        self._tuning = passed.tuning or self._tuning
        if scheme == "tensorrt/int8":
            report.spared_layers = list(passed.spared)

    def _fastest_on_cpu(self, fp32: Candidate, precision: str) -> Candidate:
        passed = [] if precision == "int8" else [fp32]
        try:
            passed += [] if precision == "fp32" else [self._gate.int8()]
        except RejectedError as reason:
            if not passed:
                raise
            self._report.passed_over["int8"] = str(reason)
        timed = time_on_each_back_end(self._gate, passed)
        for each in timed.values():
            self._record(each.candidate)
            if each.for_openvino:
                self._record(each.for_openvino, OpenVino.name)
        best, *others = sorted(timed.values(), key=_cost)
        for other in others:
            self._report.passed_over[other.candidate.precision] = (
                f"It takes {other.milliseconds:.1f} ms here, against {best.milliseconds:.1f} ms."
            )
        self._for_openvino = best.for_openvino
        return best.candidate

    def _bundle(self, chosen: Candidate) -> Bundle:
        scene = encode_jpeg(cv2.resize(render_field(0)[0], (512, 512)))
        graph, backend = self._gate.float_graph, self._profile.backend
        is_onnx, deployed = backend != "tflite", chosen.graph
        if (backend, chosen.precision) == ("onnxruntime", "fp32"):
            model = onnx.load_from_string(deployed)
            deployed = compact(model, self._source.gains).SerializeToString()
        members = {
            GRAPH if is_onnx else TFLITE: deployed,
            SOURCE_GRAPH: pack_graph(self._source, deployed if is_onnx else b""),
            PARITY: self._report.to_json(),
            **make_self_test(
                chosen.network,
                self._gate.source_network,
                chosen.precision,
                self._settings.size,
                scene,
            ),
        }
        if self._for_openvino:
            own = self._for_openvino.graph
            members[OPENVINO_GRAPH] = b"" if own == chosen.graph else own
        if self._ranges:
            members[RANGES] = json.dumps(self._ranges).encode()
        if self._tuning:
            members[TUNING] = self._tuning
        if backend == "tensorrt" and has_deform_convs(graph):
            members[PLUGIN_GRAPH] = self._profile.lower(
                graph, chosen.precision, chosen.ranges or {}, spared=chosen.spared, plugin=True
            ).SerializeToString()
        return Bundle(self._target, backend, chosen.precision, self._settings, members)
