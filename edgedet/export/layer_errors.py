"""Following an export's error through the network, to see where it enters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Dict, Sequence

import numpy as np
import onnx

from edgedet.errors import EdgedetError
from edgedet.export.gate import Gate, RejectedError
from edgedet.export.graph import GraphEditor, exposing, layer_name
from edgedet.export.images import network_inputs
from edgedet.export.passes.deform import DEFORM_CONV, as_standard_ops
from edgedet.export.passes.half import simulate_half
from edgedet.export.passes.quantize import Ranges
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime

Probe = Callable[[np.ndarray], Dict[str, np.ndarray]]
"""From pixels to tensors by name."""

_IMAGES = 4
_LAYERS = ("Conv", "ConvTranspose", DEFORM_CONV, "MatMul")


@dataclass(frozen=True)
class LayerError:
    layer: str
    error: float | None
    """RMS, as a share of the float tensor's own. None where the export overflows."""
    added: float | None
    """Beyond the worst of the layers that feed it."""


def layer_errors(gate: Gate, precision: str) -> list[LayerError]:
    """In the order in which the network runs."""
    editor = GraphEditor(gate.float_graph)
    watched = {
        editor.after_relu(node): node.output[0] for node in editor.nodes if node.op_type in _LAYERS
    }
    exact = _onnx_probe(as_standard_ops(gate.float_graph), list(watched))
    rounded = _export_probe(gate, precision, list(watched))
    logits = {editor.producer[output.name].input[0] for output in editor.graph.output[::2]}
    sums: dict[str, np.ndarray] = {}
    for pixels in network_inputs(gate.images.checking[:_IMAGES], gate.settings):
        expected = exact(pixels)
        for name, actual in rounded(pixels).items():
            wanted = expected[name].astype(float)
            if name in logits and gate.profile.backend == "tflite":  # it drops hopeless scores
                wanted = wanted.clip(min=actual.min())
            sums[name] = sums.get(name, 0) + np.array(
                [np.square(actual - wanted).sum(), np.square(wanted).sum()]
            )

    carried: dict[str, float] = {}
    rows = []
    for node in editor.nodes:
        name = node.output[0]
        error = before = max((carried.get(each, 0.0) for each in node.input), default=0.0)
        if name in sums:
            error = float(
                np.nan_to_num(
                    np.sqrt(sums[name][0] / max(sums[name][1], 1e-12)), nan=np.inf, posinf=np.inf
                )
            )
            finite = np.isfinite(error)
            added = error - before if finite and np.isfinite(before) else None
            rows.append(LayerError(layer_name(watched[name]), error if finite else None, added))
        carried.update(dict.fromkeys(node.output, error))
    return rows


def _export_probe(gate: Gate, precision: str, names: Sequence[str]) -> Probe:
    try:
        ranges = dict(gate.ranges()[0]) if precision == "int8" else {}
    except RejectedError as reason:
        raise EdgedetError(str(reason)) from None
    record = gate.source.record
    spared = record.spared_layers if record and gate.images.rendered else []
    graph = gate.profile.with_whole_layers().lower(
        gate.float_graph, precision, ranges, spared=spared
    )
    if gate.profile.backend == "tflite":
        return _tflite_probe(gate, graph, ranges, names)
    on_gpu = gate.profile.backend == "tensorrt" and precision != "fp32"
    return _onnx_probe(simulate_half(graph) if on_gpu else graph, names)


def _onnx_probe(model: onnx.ModelProto, names: Sequence[str]) -> Probe:
    computed = {name for node in model.graph.node for name in node.output}
    names = [name for name in names if name in computed]
    session = OnnxRuntime(exposing(model, names).SerializeToString(), fuse_int8=False)
    return lambda pixels: dict(zip(names, session(pixels)[len(model.graph.output) :]))


def _tflite_probe(
    gate: Gate, graph: onnx.ModelProto, ranges: Ranges, names: Sequence[str]
) -> Probe:
    """The real interpreter, with the bundle's own tuning unless images call for a new one."""
    from edgedet.export.tflite.ops import lower
    from edgedet.export.tflite.plan import make_plan
    from edgedet.export.tflite.tuning import Tuning
    from edgedet.runtime.backends.tflite.interpreter import import_interpreter

    stored = gate.source.tuning if gate.images.rendered else None
    tuning = Tuning.from_bytes(stored) if stored else Tuning()
    content = lower(tuning.apply(graph), make_plan(graph, {**ranges, **tuning.ranges}))
    library = import_interpreter()
    interpreter = library.Interpreter(
        model_content=content,
        experimental_op_resolver_type=library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    editor = GraphEditor(graph)
    wanted = {}
    for name in filter(
        editor.producer.get, names
    ):  # the tensor of a fused ReLU has its conv's name
        node = editor.producer[name]
        wanted[node.input[0] if node.op_type == "Relu" else name] = name
    details = [each for each in interpreter.get_tensor_details() if each["name"] in wanted]
    products = {node.output[0] for node in editor.nodes if node.op_type == "MatMul"}

    def probe(pixels: np.ndarray) -> dict[str, np.ndarray]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
        interpreter.invoke()
        found = {}
        for each in details:
            scale, zero = each["quantization"]
            real = (interpreter.get_tensor(each["index"]).astype(np.float32) - zero) * scale
            found[wanted[each["name"]]] = (
                real if each["name"] in products else real.transpose(0, 3, 1, 2)
            )
        return found

    return probe
