"""What TensorRT 8.5's ONNX parser accepts, and running a graph that has plugin nodes."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

PLUGIN_OP = "EdgedetDeformConv"
# Those of the parser's ops that the zoo needs. Look a new one up before adding it.
_OPS = """Add AveragePool Cast Clip Concat Conv DepthToSpace DequantizeLinear Div Gather
GlobalAveragePool GridSample MatMul Max MaxPool Mul QuantizeLinear ReduceMax ReduceMean Relu Reshape
Resize Sigmoid Slice Softmax Split Sub Transpose"""


def refusals(model, *, with_plugin=False):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    ops = {name: node.op_type for node in model.graph.node for name in node.output}
    pixels = {
        i.name for i in model.graph.input if i.type.tensor_type.elem_type == TensorProto.UINT8
    }
    found = [f"opset {opset.version}" for opset in model.opset_import if opset.version > 17]
    found += [f"{name} is uint8" for name, value in constants.items() if value.dtype == np.uint8]
    for node in model.graph.node:
        given = [constants.get(name) for name in node.input]
        rules = {
            "is not supported": node.op_type in _OPS.split()
            or (with_plugin and node.op_type == PLUGIN_OP),
            "reads uint8": node.op_type == "Cast" or pixels.isdisjoint(node.input),
        }
        if node.op_type == "Conv":
            rules["has a computed kernel or bias"] = all(
                value is not None for value in given[2:]
            ) and (given[1] is not None or ops[node.input[1]] == "DequantizeLinear")
        if node.op_type in ("Reshape", "Resize", "Slice", "Split"):
            rules["has computed sizes"] = all(name in constants for name in node.input[1:] if name)
        if node.op_type.endswith("Linear"):
            data, scale, zero = given
            rules["needs positive FP32 scales"] = scale.dtype == np.float32 and (scale > 0).all()
            rules["needs int8 zero points of 0"] = zero.dtype == np.int8 and not zero.any()
            rules["needs FP32 weights"] = data is None or data.dtype == np.float32
        found += [f"{node.name} {rule}" for rule, holds in rules.items() if not holds]
    return found


def runner(model, plugin=None):
    """From pixels to outputs by name. Plugin nodes are cut out, and filled in by `plugin`."""
    model = onnx.load_from_string(model.SerializeToString())
    graph, wanted = model.graph, [output.name for output in model.graph.output]
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    declared = {info.name: info for info in graph.value_info}
    cut = [node for node in graph.node if node.op_type == PLUGIN_OP]
    blanks = {}
    for node in cut:
        graph.node.remove(node)
        graph.input.append(declared[node.output[0]])
        graph.output.extend(declared[name] for name in node.input[:2])
        tensor = declared[node.output[0]].type.tensor_type
        shape = [axis.dim_value for axis in tensor.shape.dim]
        blanks[node.output[0]] = np.zeros(shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in graph.output]

    def run(pixels):
        feeds = {graph.input[0].name: pixels, **blanks}
        values = dict(zip(names, session.run(names, feeds)))
        for node in cut:  # in order, so that each sees the results of those before it
            inputs = [{**constants, **values}[name] for name in node.input]
            feeds[node.output[0]] = plugin(*inputs)
            values = dict(zip(names, session.run(names, feeds)))
        return {name: values[name] for name in wanted}

    return run
