"""What each network asks of a board for one frame, counted from its exported graphs.

    .venv/bin/python benchmarks/board_costs.py --data GWHD_FOLDER --peer yolo11n-wheat.pt

Bytes are every layer's inputs, weights and outputs, as if none stayed in a cache. On a Jetson, an
activation or a sum that follows a conv counts as part of that layer, since TensorRT fuses them.
"""

from __future__ import annotations

import argparse
import math
from pathlib import Path

import onnx
from ai_edge_litert import schema_py_generated as schema

from edgedet.bundle import TFLITE
from edgedet.cli.printing import print_table
from edgedet.export.exporter import export, open_gate
from edgedet.export.graph import GraphEditor
from edgedet.export.parity import Tolerance
from edgedet.locate import locate

FUSED = {"Relu", "Sigmoid", "Mul", "Add"}
FREE = {"Reshape", "Cast"}
ANY_LOSS = Tolerance(math.inf, math.inf, 0)


def jetson_costs(graph: onnx.ModelProto) -> tuple[int, float]:
    """Layers, and megabytes in FP16."""
    editor = GraphEditor(graph)
    values = {name: math.prod(shape) for name, shape in editor.shapes().items()}
    values |= {tensor.name: math.prod(tensor.dims) for tensor in graph.graph.initializer}
    layer_of: dict[str, int] = {}
    convs, moved = set(), set()
    for number, node in enumerate(editor.nodes):
        latest = max((layer_of.get(name, -1) for name in node.input), default=-1)
        joins = node.op_type in FREE or (node.op_type in FUSED and latest in convs)
        layer = latest if joins else number
        layer_of |= dict.fromkeys(node.output, layer)
        convs |= {layer} if node.op_type == "Conv" else set()
        for name in node.input:
            if layer_of.get(name) != layer:  # read here, and written by its own layer
                moved |= {(name, layer), (name, layer_of.get(name, layer))}
    moved |= {(output.name, layer_of[output.name]) for output in graph.graph.output}
    return len(set(layer_of.values()) - {-1}), 2e-6 * sum(values.get(name, 0) for name, _ in moved)


def coral_costs(tflite: bytes) -> tuple[int, float]:
    """Ops, and megabytes in INT8."""
    graph = schema.ModelT.InitFromPackedBuf(tflite).subgraphs[0]
    tensors = (graph.tensors[n] for op in graph.operators for n in (*op.inputs, *op.outputs))
    return len(graph.operators), 1e-6 * sum(math.prod(map(int, each.shape)) for each in tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a few photos, to calibrate on")
    parser.add_argument("--peer", type=Path, required=True, help="an Ultralytics YOLO11n .pt")
    arguments, rows = parser.parse_args(), []
    for model, side in (
        ("edgedet-n.wheat", 512),
        ("lsm-yolo-tpu.wheat", 512),
        (arguments.peer, 512),
        (arguments.peer, 640),
    ):
        path, size = locate(model), (side, side)
        data = arguments.data if model == arguments.peer else None
        gate, _ = open_gate(path, "orin-nano", size, None, None, ANY_LOSS)
        coral = export(path, target="coral", size=size, data=data, tolerance=ANY_LOSS)
        costs = (*jetson_costs(gate.float_graph), *coral_costs(coral.members[TFLITE]))
        columns = ("jetson_layers", "jetson_mb", "coral_ops", "coral_mb")
        rows.append({"model": Path(model).name, "size": side, **dict(zip(columns, costs))})
    print_table(rows, {"model": "", "size": "d", **dict.fromkeys(columns, ".0f")})


if __name__ == "__main__":
    main()
