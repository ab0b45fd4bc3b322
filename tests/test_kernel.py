"""The deformable-conv kernels: run under sanitizers and on any GPU, and compiled for the boards."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from kernels import SANITIZE, build_on_cpu, build_on_gpu
from networks import random_model
from standins.onnx_rules import runner

from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.models.tracing import trace
from edgedet.runtime.backends.tensorrt.cuda import open_cuda
from edgedet.runtime.backends.tensorrt.plugin import SOURCE, compile_library
from edgedet.runtime.selftest import output_error

pytestmark = pytest.mark.slow

_TOLERANCE = {np.float32: 1e-4, np.float16: 4e-3}


@pytest.fixture(scope="module", params=["shim", "gpu"] if torch.cuda.is_available() else ["shim"])
def kernel(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "shim":
        yield build_on_cpu(folder / "run_kernel", *SANITIZE)
    else:
        with closing(open_cuda()) as cuda:
            yield build_on_gpu(folder, cuda)


def problem(dtype, batch, height, width, inputs, outputs, spread):
    random = np.random.default_rng(height * width)
    fields = random.normal(size=(batch, 27, height, width))
    fields[:, :18] *= spread
    features = random.normal(size=(batch, inputs, height, width))
    weights = random.normal(size=(9, inputs, outputs)) / np.sqrt(9 * inputs)
    return [
        array.astype(dtype) for array in (features, fields, weights, random.normal(size=outputs))
    ]


def assert_equals_torchvision(kernel, given):
    features, fields, weights, bias = (torch.from_numpy(array).double() for array in given)
    weights = weights.permute(2, 1, 0).unflatten(2, (3, 3))
    expected = torchvision.ops.deform_conv2d(
        features, fields[:, :18], weights, bias, padding=1, mask=fields[:, 18:].sigmoid()
    )
    np.testing.assert_allclose(kernel(*given), expected, atol=_TOLERANCE[given[0].dtype.type])


@pytest.mark.parametrize("dtype", _TOLERANCE)
@pytest.mark.parametrize(
    "case",
    [
        (1, 1, 1, 32, 32, 0.7),
        (1, 5, 7, 32, 32, 1),
        (2, 13, 9, 64, 96, 2),
        (1, 4, 8, 32, 32, 0),
        (1, 3, 261, 32, 32, 1),
        (1, 259, 2, 32, 32, 1),
        (1, 3, 261, 32, 32, 200),
        (1, 9, 9, 32, 32, 1e4),
    ],
    ids=["pixel", "odd", "batch", "on-grid", "wide", "tall", "far", "outside"],
)
def test_the_kernel_equals_torchvision(kernel, dtype, case):
    assert_equals_torchvision(kernel, problem(dtype, *case))


@pytest.mark.parametrize("dtype", _TOLERANCE)
def test_samples_exactly_on_and_around_the_borders(kernel, dtype):
    given = problem(dtype, 1, 4, 5, 32, 32, 3)
    given[1][:, :18] = np.round(2 * given[1][:, :18]) / 2
    assert_equals_torchvision(kernel, given)


def test_fp32_takes_any_width_and_fp16_refuses_it(kernel):
    assert_equals_torchvision(kernel, problem(np.float32, 1, 6, 5, 3, 35, 1))
    with pytest.raises(AssertionError, match=r"exit (3|\[1\])"):
        kernel(*problem(np.float16, 1, 6, 5, 8, 32, 1))


@pytest.mark.parametrize("dtype", _TOLERANCE)
@pytest.mark.parametrize("offset", [np.inf, -np.inf, np.nan])
def test_broken_offsets_never_read_outside_the_map(kernel, dtype, offset):
    given = problem(dtype, 1, 3, 3, 32, 32, 1)
    given[1][:, :18] = offset
    assert (kernel(*given) == given[3][:, None, None]).all()


def test_the_sanitizer_catches_a_missing_bounds_check(tmp_path):
    source = shutil.copytree(SOURCE, tmp_path / "source")
    header = source / "deform_conv/bilinear.cuh"
    header.write_text(header.read_text().replace("inside ? index : 0", "index"))
    broken = build_on_cpu(tmp_path / "run_kernel", *SANITIZE, source=source)
    with pytest.raises(AssertionError, match="AddressSanitizer"):
        broken(*problem(np.float16, 1, 5, 7, 32, 32, 1))


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 0.02)])
def test_the_whole_plugin_graph_matches_the_standard_one(kernel, precision, limit):
    model = random_model("lsm-yolo")
    graph = specialise(fold_norms(trace(model)), model.settings)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)

    def outputs(plugin):
        lowered = load_profile("orin-nano").lower(graph, precision, {}, plugin=bool(plugin))
        return list(runner(lowered, plugin)(pixels).values())

    assert output_error(outputs(None), outputs(kernel)) < limit
    without_offsets = outputs(lambda x, fields, *weights: kernel(x, 0 * fields, *weights))
    assert output_error(outputs(None), without_offsets) > 0.1


@pytest.fixture
def nvcc():
    if not os.environ.get("CUDACXX"):
        pytest.skip("needs nvcc 11 or 12, the last to build sm_72: set CUDACXX to it")
    return os.environ["CUDACXX"]


@pytest.mark.parametrize("capability", ["72", "87"])
def test_it_compiles_to_tensor_cores_and_wide_loads_without_spills(nvcc, tmp_path, capability):
    printed = compile_library(tmp_path, capability, "-DEDGEDET_TENSORRT=OFF")
    assert len(re.findall(rf"deform_conv_fp\d\d\S* for 'sm_{capability}'", printed)) == 2
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", printed)) == {"0"}
    command = [nvcc, f"-arch=sm_{capability}", "-ptx", "-o", "-"]
    ptx = subprocess.check_output([*command, SOURCE / "deform_conv/deform_conv_fp16.cu"], text=True)
    assert all(op in ptx for op in ("wmma.mma.sync", "ld.global.v4", "st.global.v4"))


def test_the_benchmark_reports_what_it_can(nvcc):
    script = Path(__file__).parent.parent / "benchmarks/deform_conv.py"
    report = subprocess.run([sys.executable, script], stdout=subprocess.PIPE, text=True).stdout
    assert "registers" in report
    assert ("Untimed" in report) != torch.cuda.is_available()
