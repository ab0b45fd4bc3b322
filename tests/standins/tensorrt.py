"""TensorRT's Python module as versions 8.5, 10 and 11 have it, as far as the backend uses it.

A slow test checks every public name and parameter here against the real bindings.
"""

import enum
import json
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx

from standins.onnx_rules import PLUGIN_OP, refusals, runner

DataType = enum.Enum("DataType", "FLOAT HALF")
DeviceType = enum.Enum("DeviceType", "GPU DLA")
MemoryPoolType = enum.Enum("MemoryPoolType", "WORKSPACE")
# Real ones are globals of the library too, so one stand-in is installed at a time.
_installed = SimpleNamespace(gpu=None, module=None, major=0, logger=None)


class ILogger:
    INTERNAL_ERROR, ERROR, WARNING = range(3)

    def __init__(self):
        self._initialised = True


def _adopt(logger):
    assert logger._initialised
    _installed.gpu.check("TensorRT")
    _installed.logger = _installed.logger or logger
    assert _installed.logger is logger, "TensorRT ignores all loggers but the first"
    if "factory" in _installed.gpu.failing:
        _refuse(_installed.gpu.failing["factory"])
        raise TypeError("pybind11::init(): factory function returned nullptr")


def _refuse(message):
    _installed.logger.log(ILogger.ERROR, message)


class ITensor:
    __slots__ = ("dtype",)


class ILayer:
    __slots__ = ("_output", "_output_type", "name", "precision")

    def get_output(self, index):
        return self._output

    def set_output_type(self, index, dtype):
        self._output_type = dtype


class INetworkDefinition:
    __slots__ = ("_layers", "_model", "num_layers")

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser:
    __slots__ = ("_errors", "_network", "num_errors")

    def __init__(self, network, logger):
        _adopt(logger)
        self._network = network

    def parse(self, model):
        network = self._network
        network._model, network._layers = onnx.load_from_string(model), []
        self._errors = refusals(network._model, with_plugin=_installed.gpu.plugin is not None)
        self.num_errors = len(self._errors)
        halves = {
            info.name
            for info in onnx.shape_inference.infer_shapes(network._model).graph.value_info
            if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
        }
        for node in network._model.graph.node:
            layer = ILayer()
            layer.name, layer._output = node.name, ITensor()
            layer._output.dtype = DataType.HALF if node.output[0] in halves else DataType.FLOAT
            network._layers.append(layer)
        network.num_layers = len(network._layers)
        return not self._errors

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: self._errors[index])


class IBuilderConfig:
    __slots__ = ("DLA_core", "_flags", "_pinned", "_workspace", "default_device_type")

    def set_flag(self, flag):
        self._flags.add(flag.name)

    def clear_flag(self, flag):
        self._flags.discard(flag.name)

    def set_memory_pool_limit(self, pool, pool_size):
        assert pool is MemoryPoolType.WORKSPACE
        assert type(pool_size) is int
        self._workspace = pool_size


class Builder:
    __slots__ = ("num_DLA_cores",)

    def __init__(self, logger):
        _adopt(logger)
        self.num_DLA_cores = _installed.gpu.dla_cores

    def create_network(self, flags=0):
        assert flags == (_installed.major == 8), "only version 8 needs the explicit-batch flag"
        return INetworkDefinition()

    def create_builder_config(self):
        config = IBuilderConfig()
        config._flags, config._workspace, config.DLA_core = {"TF32"}, 8 << 30, -1
        return config

    def build_serialized_network(self, network, config):
        gpu, model = _installed.gpu, network._model
        gpu.events.append("build")
        gpu.configs.append(config)
        config._pinned = [layer.name for layer in network._layers if hasattr(layer, "precision")]
        ops = {node.op_type for node in model.graph.node}
        needed = {"GPU_FALLBACK"} if config.DLA_core >= 0 else set()
        if _installed.major < 11:
            needed |= {"INT8"} if "QuantizeLinear" in ops else set()
            halves = any(layer._output.dtype is DataType.HALF for layer in network._layers)
            needed |= {"FP16"} if halves else set()
        if needed - config._flags:
            return _refuse(f"the network needs the flags {needed}")
        if config._workspace > (gpu.free_bytes + gpu.file_cache_bytes) / 2:
            return _refuse("out of memory")
        fault = gpu.before_build(ops)
        if fault:
            return _refuse(fault)
        header = json.dumps([*_fit(), config.DLA_core]).encode()
        return memoryview(header + b"\n" + model.SerializeToString())


def _fit():
    return [_installed.module.__version__, list(_installed.gpu.capability)]


class Runtime:
    __slots__ = ("DLA_core",)

    def __init__(self, logger):
        _adopt(logger)
        self.DLA_core = -1

    def deserialize_cuda_engine(self, serialized_engine):
        header, _, graph = bytes(serialized_engine).partition(b"\n")
        if header != json.dumps([*_fit(), self.DLA_core]).encode():
            return _refuse("The engine plan file is not compatible with this version of TensorRT")
        engine = ICudaEngine()
        engine._model, engine._on_dla = onnx.load_from_string(graph), self.DLA_core >= 0
        engine._has_plugin = any(node.op_type == PLUGIN_OP for node in engine._model.graph.node)
        engine._run = runner(engine._model, _installed.gpu.plugin)
        return engine


class ICudaEngine:
    __slots__ = ("_has_plugin", "_model", "_on_dla", "_run")

    def get_tensor_shape(self, name):
        graph = self._model.graph
        (info,) = (info for info in (*graph.input, *graph.output) if info.name == name)
        return [axis.dim_value for axis in info.type.tensor_type.shape.dim]

    def create_execution_context(self):
        _installed.gpu.check("create_execution_context")
        context = IExecutionContext()
        context._gpu, context._engine = _installed.gpu, self
        context._addresses, context._streams = {}, set()
        return context


class IExecutionContext:
    __slots__ = ("_addresses", "_engine", "_gpu", "_streams")

    def set_tensor_address(self, name, memory):
        assert type(memory) is int
        self._addresses[name] = memory
        return memory % 256 == 0

    def execute_async_v3(self, stream_handle):
        gpu, engine, addresses = self._gpu, self._engine, dict(self._addresses)
        gpu.check("execute_async_v3")
        if gpu.is_capturing(stream_handle):
            assert self._streams, "the first enqueue allocates, so it cannot be captured"
            assert not engine._on_dla, "DLA work cannot be captured"
        self._streams.add(stream_handle)
        assert len(self._streams) == 1, "a context's scratch memory serves one stream"

        def tensor(name, dtype):
            return gpu.view(addresses[name], engine.get_tensor_shape(name), dtype)

        def work():
            outputs = engine._run(tensor(engine._model.graph.input[0].name, np.uint8))
            for name, output in gpu.spoil(outputs, engine).items():
                assert output.dtype == np.float32
                tensor(name, np.float32)[:] = output

        gpu.enqueue(stream_handle, work, "enqueue")
        return True


class IPluginRegistry:
    def get_plugin_creator(self, type, version, plugin_namespace=""):
        known = (type, version, plugin_namespace) == (PLUGIN_OP, "1", "")
        return _installed.gpu.plugin if known else None


def make_tensorrt(gpu, version):
    module, major = ModuleType("tensorrt"), int(version.split(".")[0])
    weakly_typed = " FP16 INT8 OBEY_PRECISION_CONSTRAINTS" if major < 11 else ""
    creation = {"EXPLICIT_BATCH": 0} if major < 11 else {}
    vars(module).update(
        {kind.__name__: kind for kind in (Builder, ILogger, OnnxParser, Runtime)},
        __version__=version,
        BuilderFlag=enum.Enum("BuilderFlag", "TF32 GPU_FALLBACK" + weakly_typed),
        DeviceType=DeviceType,
        MemoryPoolType=MemoryPoolType,
        NetworkDefinitionCreationFlag=enum.IntEnum("NetworkDefinitionCreationFlag", creation),
        float32=DataType.FLOAT,
        get_plugin_registry=IPluginRegistry,
    )
    vars(_installed).update(gpu=gpu, module=module, major=major, logger=None)
    return module
