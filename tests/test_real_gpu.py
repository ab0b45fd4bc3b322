"""Our calls to CUDA and NVML, on whichever NVIDIA GPU this machine has. `make kernel` runs them."""

import itertools

import numpy as np
import pytest
import torch

from edgedet.bench.power.nvml import Nvml
from edgedet.runtime.backends.tensorrt.cuda import open_cuda

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_a_cuda_graph_repeats_work_on_mapped_buffers():
    runtime = pytest.importorskip("cuda.bindings.runtime")
    cuda, enqueued = open_cuda("cuda-python"), []
    assert cuda.gpu_name == torch.cuda.get_device_name()
    with cuda.current():
        assert cuda.free_bytes() > 0
        stream = cuda.new_stream()
        (source, read), (target, written) = (cuda.mapped((64, 3), np.float32) for _ in range(2))

        def enqueue():
            kind = runtime.cudaMemcpyKind.cudaMemcpyDefault
            enqueued.append(runtime.cudaMemcpyAsync(written, read, source.nbytes, kind, stream))

        launch = cuda.record(stream, enqueue)
        for value in (1, 2, 3):
            source[:] = value
            launch()
            cuda.synchronize(stream)
            assert (target == value).all()
    cuda.close()
    assert len(enqueued) == 1


def test_nvml_reads_more_watts_under_load():
    def watts(work):
        readings = []
        for reading in itertools.islice(Nvml().read(), 10):
            readings.append(reading.watts)
            work()
        return readings[-1]

    matrix = torch.randn(4096, 4096, device="cuda")
    idle = watts(torch.cuda.synchronize)
    assert watts(lambda: [matrix @ matrix for _ in range(80)]) > 1.2 * idle > 0
