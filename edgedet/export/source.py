"""What an export starts from: an ONNX graph of free size, traced now or carried by a bundle."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from edgedet.bundle import GRAPH, RANGES, REMEDY, SOURCE_GRAPH, TUNING, Bundle, read_bundle
from edgedet.errors import needs_extra
from edgedet.export.foreign.ultralytics import import_onnx
from edgedet.export.passes.compact import Gains, compact, expand
from edgedet.export.passes.deform import as_standard_ops
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.quantize import Ranges
from edgedet.export.passes.specialise import specialise
from edgedet.export.report import ParityReport
from edgedet.files import refusing_damage
from edgedet.locate import ONNX_SUFFIX, RUN_WEIGHTS, is_bundle
from edgedet.run_record import RECORD, read_record
from edgedet.runtime.backends.onnx_runtime import OnnxRuntime
from edgedet.runtime.lane import Network
from edgedet.settings import ModelSettings


@dataclass(frozen=True)
class Source:
    graph: onnx.ModelProto
    settings: ModelSettings
    pytorch: Network | None = None
    dataset: Path | None = None
    """What a run was trained on."""
    ranges: Ranges | None = None
    record: ParityReport | None = None
    tuning: bytes | None = None
    """What the record for Coral was measured with."""
    gains: Gains = field(default_factory=dict)


def open_source(path: Path) -> Source:
    if is_bundle(path):
        with refusing_damage(path, REMEDY, DecodeError):
            return _from_bundle(read_bundle(path))
    if path.suffix.lower() == ONNX_SUFFIX:
        return Source(*import_onnx(path))
    with needs_extra("train", f"Tracing {path}"):
        from edgedet.models.tracing import trace_file
    graph, model = trace_file(path)
    in_run = path.name == RUN_WEIGHTS and (path.parent / RECORD).is_file()
    gains: Gains = {}
    return Source(
        fold_norms(graph, gains),
        model.settings,
        pytorch=model,
        dataset=Path(read_record(path.parent)["data"]) if in_run else None,
        gains=gains,
    )


def _from_bundle(bundle: Bundle) -> Source:
    ranges = json.loads(bundle.members.get(RANGES, b"{}"))
    if not all(math.isfinite(low) and low <= high < math.inf for low, high in ranges.values()):
        raise ValueError("its calibration cannot be right")
    graph, gains = expand(_unpack_graph(bundle))
    return Source(
        graph,
        bundle.settings,
        ranges={name: (low, high) for name, (low, high) in ranges.items()},
        record=ParityReport.from_json(bundle.parity),
        tuning=bundle.members.get(TUNING),
        gains=gains,
    )


def float_network(source: onnx.ModelProto, settings: ModelSettings) -> OnnxRuntime:
    """The source with no simplification, which exports are held against."""
    plain = as_standard_ops(specialise(source, settings, simplify=False))
    return OnnxRuntime(plain.SerializeToString())


def pack_graph(source: Source, deployed: bytes) -> bytes:
    """The source graph for a bundle, less the weights that the deployed graph already holds."""
    held, packed = _weights(deployed), compact(source.graph, source.gains)
    own = [tensor for tensor in packed.graph.initializer if held.get(tensor.name) != tensor]
    packed.graph.ClearField("initializer")
    packed.graph.initializer.extend(own)
    return packed.SerializeToString()


def _unpack_graph(bundle: Bundle) -> onnx.ModelProto:
    model = onnx.load_from_string(bundle.members[SOURCE_GRAPH])
    missing = {name for node in model.graph.node for name in node.input}
    missing -= {name for node in model.graph.node for name in node.output}
    missing -= {tensor.name for tensor in model.graph.initializer}
    held = _weights(bundle.members.get(GRAPH, b""))
    model.graph.initializer.extend(tensor for name, tensor in held.items() if name in missing)
    return model


def _weights(graph: bytes) -> dict[str, onnx.TensorProto]:
    return {tensor.name: tensor for tensor in onnx.load_from_string(graph).graph.initializer}
