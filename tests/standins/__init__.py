"""Strict stand-ins for TensorRT, cuda-python and pycuda. They compute real outputs on the CPU."""

import sys

import edgedet  # noqa: F401 - before ONNX Runtime, to turn its telemetry off
from standins.cuda_python import CudaRuntime
from standins.gpu import Gpu
from standins.pycuda import PyCudaDriver
from standins.tensorrt import make_tensorrt

CUDA_MODULES = ("cuda.bindings.runtime", "cuda.cudart", "pycuda.driver")


def modules(gpu, version="10.3.0", cuda=CUDA_MODULES[0]):
    """For `sys.modules`, where None hides a module that is really installed."""
    library = PyCudaDriver(gpu) if cuda == "pycuda.driver" else CudaRuntime(gpu)
    found = {name: library if name == cuda else None for name in CUDA_MODULES}
    return {**found, "tensorrt": make_tensorrt(gpu, version)}


def install(**options):
    """For a process of its own."""
    gpu = Gpu()
    sys.modules.update(modules(gpu, **options))
    return gpu
