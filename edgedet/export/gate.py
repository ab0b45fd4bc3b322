"""Lowering a model to each precision of a target, and holding the result to the parity gate."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Callable, Sequence

import onnx

from edgedet.export import blame
from edgedet.export.calibration import calibrate
from edgedet.export.images import ExportImages
from edgedet.export.logit_shift import measure_shift, without_shift
from edgedet.export.parity import FEWEST_OBJECTS, Comparison, Tolerance, compare, run_on
from edgedet.export.passes.half import simulate_half
from edgedet.export.passes.quantize import Ranges
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import Profile
from edgedet.export.source import Source, float_network
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.decode import DeadNetworkError
from edgedet.runtime.lane import Network
from edgedet.settings import ModelSettings

_ANY_LOSS = Tolerance(map_points=math.inf, count_bias=math.inf, box_f1=0)


class RejectedError(Exception):
    """A graph did not pass the gate; the message says why."""


@dataclass(frozen=True)
class Candidate:
    precision: str
    graph: bytes
    network: Network
    """Computes here what the target will."""
    comparison: Comparison
    ranges: Ranges | None = None
    spared: Sequence[str] = ()
    tuning: bytes | None = None
    notes: Sequence[str] = ()
    shift: float = 0.0


class Gate:
    """A method named for a precision returns what has passed, or raises `RejectedError`."""

    def __init__(
        self,
        source: Source,
        settings: ModelSettings,
        profile: Profile,
        images: ExportImages,
        tolerance: Tolerance,
    ) -> None:
        self.source, self.settings, self.profile = source, settings, profile
        self.images, self.tolerance = images, tolerance
        self._on_gpu = profile.backend == "tensorrt"
        self.float_graph = specialise(source.graph, settings)
        self.source_network = float_network(source.graph, settings)
        self._reference = run_on(self.source_network, settings, images)

    def against_pytorch(self, pytorch: Network) -> Comparison:
        observed = run_on(pytorch, self.settings, self.images)
        comparison = compare(observed, self._reference, self.settings, self.images)
        self._demand_exactness(comparison, "Against PyTorch")
        return comparison

    def fp32(self) -> Candidate:
        candidate = self._try("fp32")
        self._demand_exactness(candidate.comparison, "In FP32")
        return candidate

    def fp16(self) -> Candidate:
        try:
            candidate = self._try("fp16")
            faults, tolerable = self.faults(candidate), self.is_tolerable(candidate)
        except DeadNetworkError:
            faults, tolerable = ["its values overflow"], False
        if faults:
            harm = blame.harm_of_half(self.float_graph, self.settings, self.images.checking)
            raise rejection("FP16", faults, harm, "Use --precision fp32", tolerable=tolerable)
        return candidate

    def int8(self) -> Candidate:
        ranges, unfit = self.ranges()
        record = self.source.record
        spared = record.spared_layers if record and self.images.rendered else []
        attempt = partial(self._try, "int8", ranges, spared)
        candidate = attempt(0) if self._on_gpu or unfit else self.unshifted(attempt)
        faults = unfit + self.faults(candidate)
        if not faults:
            return candidate

        tolerable = not unfit and self.is_tolerable(candidate)
        measure_harm = blame.harm_of_symmetric if self._on_gpu else blame.harm_of_uint8
        images = self.images.calibration or self.images.checking
        harm = measure_harm(self.float_graph, self.settings, ranges, images)
        if self._on_gpu and not unfit and not self.images.rendered:
            # With over half its layers spared, a network is better off in plain FP16.
            half = len(harm) // 2
            for count in sorted({min(2**step, half) for step in range(half.bit_length() + 1)}):
                candidate = self._try("int8", ranges, [layer for layer, _ in harm[:count]])
                if not self.faults(candidate):
                    return candidate
        safer = "fp16" if self._on_gpu else "fp32"
        remedy = f"Give --data with photos like those in flight, use --precision {safer}"
        raise rejection("INT8", faults, harm, remedy, tolerable=tolerable)

    def unshifted(
        self, attempt: Callable[[float], Candidate], backend: str | None = None
    ) -> Candidate:
        """INT8 as it comes or, if that fails, with its logits moved to count as the source."""
        report, scheme = self.source.record, f"{backend or self.profile.backend}/int8"
        if self.images.rendered:
            return attempt(report.logit_shifts.get(scheme, 0) if report else 0)
        plain = attempt(0)
        if not self.faults(plain, backend):
            return plain
        images = self.images.calibration
        return attempt(measure_shift(self.source_network, plain.network, self.settings, images))

    def compare(self, network: Network) -> Comparison:
        observed = run_on(network, self.settings, self.images)
        return compare(self._reference, observed, self.settings, self.images)

    def ranges(self) -> tuple[Ranges, list[str]]:
        """The ranges for INT8, and anything that makes them unfit."""
        if not self.images.rendered:
            ranges, objects = calibrate(self.float_graph, self.settings, self.images.calibration)
            scarce = f"the source finds only {objects} objects in the calibration images"
            return ranges, [scarce] if objects < FEWEST_OBJECTS else []
        if self.source.ranges and self._record("int8"):
            return self.source.ranges, []
        raise RejectedError(
            "INT8 needs images to calibrate and check on. Give --data with photos or a video "
            "in which the model finds objects."
        )

    def _try(
        self,
        precision: str,
        ranges: Ranges | None = None,
        spared: Sequence[str] = (),
        shift: float = 0.0,
    ) -> Candidate:
        graph = without_shift(self.float_graph, shift)
        graph = self.profile.lower(graph, precision, ranges or {}, spared=spared)
        network = self._as_on_target(graph, precision)
        content = graph.SerializeToString()
        comparison = self.compare(network)
        return Candidate(precision, content, network, comparison, ranges, spared, shift=shift)

    def _as_on_target(self, graph: onnx.ModelProto, precision: str) -> OnnxRuntime:
        if self._on_gpu and precision != "fp32":
            graph = simulate_half(graph)
        return OnnxRuntime(graph.SerializeToString(), fuse_int8=not self._on_gpu)

    def _record(self, precision: str, backend: str | None = None) -> Comparison | None:
        report, scheme = self.source.record, f"{backend or self.profile.backend}/{precision}"
        return report.records.get(scheme) if report else None

    def is_tolerable(self, candidate: Candidate) -> bool:
        """Whether some tolerance that the user may state would pass it."""
        return not self.faults(candidate, tolerance=_ANY_LOSS)

    def faults(
        self, candidate: Candidate, backend: str | None = None, tolerance: Tolerance | None = None
    ) -> list[str]:
        """Without images, a record from real ones stands in, and rendered scenes recheck it."""
        comparisons = [candidate.comparison]
        record = self._record(candidate.precision, backend)
        if record and self.images.rendered:
            comparisons = [record] if comparisons[0].box_f1 is None else [record, *comparisons]
        return [
            fault
            for comparison in comparisons
            for fault in comparison.faults(candidate.precision, tolerance or self.tolerance)
        ]

    def _demand_exactness(self, comparison: Comparison, step: str) -> None:
        faults = comparison.faults("fp32", self.tolerance)
        if faults:
            raise RejectedError(
                f"{step}, {' and '.join(faults)}. "
                "Upgrade onnx, onnxsim and onnxruntime, then export again."
            )


def rejection(
    precision: str, faults: list[str], harm: blame.Harm, remedy: str, *, tolerable: bool
) -> RejectedError:
    wider = ", or state a wider tolerance (see --help)" if tolerable else ""
    return RejectedError(
        f"In {precision}, {' and '.join(faults)}. {blame.name_worst(harm)}{remedy}{wider}. "
        "`edgedet parity`, with the same arguments, shows where the error enters."
    )
