"""INT8 for Coral: ever stronger remedies, until the real .tflite loses little enough."""

from __future__ import annotations

import logging
from typing import Iterator

import onnx

from edgedet import zoo
from edgedet.errors import EdgedetError, is_installed
from edgedet.export import blame
from edgedet.export.gate import Candidate, Gate, rejection
from edgedet.export.graph import layer_name
from edgedet.export.images import network_inputs
from edgedet.export.passes.deform import DEFORM_CONV
from edgedet.export.passes.quantize import Ranges
from edgedet.export.source import Source
from edgedet.export.tflite.bias_correction import correct_biases
from edgedet.export.tflite.check import check_statically
from edgedet.export.tflite.ops import lower
from edgedet.export.tflite.plan import make_plan
from edgedet.export.tflite.tuning import Tuning
from edgedet.runtime.backends.tflite.interpreter import Interpreter

log = logging.getLogger(__name__)

_GOAL_MAP_POINTS = 0.5


def refuse_sampling(source: Source) -> None:
    deformable = [node for node in source.graph.graph.node if node.op_type == DEFORM_CONV]
    if deformable:
        variant = zoo.description(source.settings.architecture)["tpu_variant"]
        raise EdgedetError(
            "An Edge TPU cannot sample at computed places, as the deformable conv "
            f"{layer_name(deformable[0].output[0])} does. Export {variant}.wheat, or convert your "
            "own run and export that: edgedet train RUN --for-tpu --data DATA -o RUN_TPU"
        )


def int8_for_coral(gate: Gate) -> Candidate:
    measured, unfit = gate.ranges()
    ranges = dict(measured)
    graph = gate.profile.lower(gate.float_graph, "int8", ranges)
    passed, faults = [], list(unfit)
    for tuning in _tunings(gate, graph, ranges):
        stored = tuning.to_bytes()
        tuning = Tuning.from_bytes(stored)  # so that a later export gets the very same file
        content = lower(tuning.apply(graph), make_plan(graph, {**ranges, **tuning.ranges}))
        check = check_statically(content)
        if check.faults:
            raise EdgedetError(
                f"An Edge TPU cannot run this model: {check.faults[0]}. Try another --size."
            )
        network = Interpreter(content, gate.settings.strides)
        notes = [f"Rounded with {tuning.method}.", *check.lines()]
        candidate = Candidate(
            "int8", content, network, gate.compare(network), measured, tuning=stored, notes=notes
        )
        log.info("With %s: %s.", tuning.method, candidate.comparison.summary())
        faults = unfit + gate.faults(candidate)
        if not faults:
            passed.append(candidate)
            if (candidate.comparison.map_points_lost or 0) <= _GOAL_MAP_POINTS:
                break
        if unfit:
            break
    if passed:
        return min(passed, key=lambda each: each.comparison.map_points_lost or 0)
    images = gate.images.calibration or gate.images.checking
    harm = blame.harm_of_uint8(gate.float_graph, gate.settings, measured, images)
    tuner = "" if is_installed("torch") else ", install the train extra, which can fine-tune"
    remedy = f"Give --data with photos like those in flight{tuner}"
    tolerable = not unfit and gate.is_tolerable(candidate)
    raise rejection("INT8", faults, harm, remedy, tolerable=tolerable)


def _tunings(gate: Gate, graph: onnx.ModelProto, ranges: Ranges) -> Iterator[Tuning]:
    if gate.images.rendered:
        yield Tuning.from_bytes(gate.source.tuning) if gate.source.tuning else Tuning()
        return
    yield Tuning()
    inputs = network_inputs(gate.images.calibration, gate.settings)
    corrected = correct_biases(graph, ranges, gate.settings, inputs)
    yield corrected
    if is_installed("torch"):
        from edgedet.train.quantization_aware import fine_tune

        yield fine_tune(graph, make_plan(graph, ranges), corrected, inputs)
