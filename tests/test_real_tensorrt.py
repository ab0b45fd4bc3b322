"""What NVIDIA's real libraries can prove without a GPU."""

import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import standins
from networks import over_the_zoo, random_model
from standins import tensorrt as standin

from edgedet import zoo
from edgedet.export.calibration import calibrate
from edgedet.export.passes.fold_norms import fold_norms
from edgedet.export.passes.specialise import specialise
from edgedet.export.profile import load_profile
from edgedet.models.tracing import trace

pytestmark = pytest.mark.slow

# Our own builder drives it. It is TensorRT 11's sibling, and aborts on some errors.
BUILD = """
import sys, pathlib, tensorrt_rtx_bindings as rtx
from edgedet.runtime.backends.tensorrt.builder import _build
class ForAmpere(rtx.Builder):
    def create_builder_config(self):
        config = super().create_builder_config()
        config.num_compute_capabilities = 1
        config.set_compute_capability(rtx.ComputeCapability.SM86, 0)
        return config
rtx.Builder, rtx.__version__ = ForAmpere, "11.0"
print(len(_build(rtx, pathlib.Path(sys.argv[1]).read_bytes(), sys.argv[2], None, 4 << 30)))
"""

DESCRIBE = """
import importlib.machinery, json, sys
trt = importlib.machinery.ExtensionFileLoader("tensorrt", sys.argv[1]).load_module()
print(json.dumps({
    name: {member: getattr(getattr(value, member, None), "__doc__", "") for member in dir(value)}
    for name, value in vars(trt).items()
}, default=str))
"""


def install(python, folder, *requirements):
    command = [python, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*command, *requirements], check=True)


@pytest.fixture(scope="module")
def build_in_rtx(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rtx")
    install(
        sys.executable, folder, *(f"tensorrt-rtx-cu13-{x}==1.7.1.116" for x in ("libs", "bindings"))
    )

    def build(graph, precision):
        (folder / "graph.onnx").write_bytes(graph.SerializeToString())
        command = [
            sys.executable,
            "-c",
            "import tensorrt_rtx_libs" + BUILD,
            "graph.onnx",
            precision,
        ]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    return build


@pytest.mark.parametrize("architecture", over_the_zoo())
def test_every_standard_graph_builds_in_tensorrt_rtx(build_in_rtx, architecture):
    model = random_model(architecture, size=(512, 512))
    graph, profile = specialise(fold_norms(trace(model)), model.settings), load_profile("orin-nano")
    pixels = np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8)
    ranges, _ = calibrate(graph, model.settings, [lambda: pixels])
    for precision in profile.precisions:
        built = build_in_rtx(profile.lower(graph, precision, ranges), precision)
        assert built.returncode == 0, f"{precision}: {built.stderr}"
        assert int(built.stdout.split()[-1]) > zoo.description(architecture)["parameters"]


def test_tensorrt_rtx_refuses_a_bad_graph(build_in_rtx):
    model = random_model("edgedet-n")
    graph = specialise(fold_norms(trace(model)), model.settings)
    next(node for node in graph.graph.node if node.op_type == "Conv").input[1] = "pixels_float"
    assert "EdgedetError" in build_in_rtx(graph, "fp32").stderr


def real_members(python, requirement, folder):
    """Each name's members with their docstrings, from bindings loaded against empty libraries."""
    install(python, folder, requirement)
    (bindings,) = folder.glob("*/tensorrt*.so")
    for library in bindings.parent.glob("libnv*"):
        library.unlink()
    linked = subprocess.check_output(["readelf", "--dyn-syms", "-d", "-W", bindings], text=True)
    symbols = re.findall(r" UND ((?:create|get|init)[A-Z]\w+|_ZN?\d+nv\w+)", linked)
    for library in re.findall(r"NEEDED.*\[(lib(?:nv|cu).*)\]", linked):
        source = "".join(f"int {symbol}() {{ return 0; }}\n" for symbol in symbols)
        command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", folder / library]
        subprocess.run(command, input=source, text=True, check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    return json.loads(subprocess.check_output([python, "-c", DESCRIBE, bindings], env=environment))


def assert_same_parameters(function, docstring):
    """Ours may leave out later parameters, if those have defaults."""
    ours = list(inspect.signature(function).parameters)
    for listed in re.findall(rf"{function.__name__}\((.*?)\)(?: ->|$)", docstring, re.M):
        real = [each for each in re.sub(r"\[.*?\]", "", listed).split(", ") if each]
        real = [each for each in real if not each.startswith("self")]
        names = [re.split(r"[:=]", each)[0].split()[-1] for each in real]
        count = len(ours) - 1
        if names[:count] == ours[1:] and all("=" in each for each in real[count:]):
            return
    pytest.fail(f"{function.__qualname__}{ours} is not {docstring[:300]}")


@pytest.mark.parametrize(
    "requirement",
    ["tensorrt==8.5.2.2", "tensorrt-cu12-bindings==10.3.0", "tensorrt-cu13-bindings==11.0.0.114"],
)
def test_the_stand_in_matches_the_real_bindings(requirement, board_python, tmp_path):
    version = requirement.split("==")[1]
    real = real_members(board_python, requirement, tmp_path)
    module = standin.make_tensorrt(standins.Gpu(), version)
    classes = {
        name: value
        for name, value in {**vars(standin), **vars(module)}.items()
        if inspect.isclass(value)
        and value.__module__ == standin.__name__
        and name == value.__name__
    }
    assert {name for name in vars(module) if name[0] != "_"} <= set(real)
    assert ("FP16" in real["BuilderFlag"]) == hasattr(module.BuilderFlag, "FP16")
    only_before_11 = {"precision", "set_output_type", "get_plugin_creator"}
    checked = 0
    for name, kind in classes.items():
        for member, value in vars(kind).items():
            private = member[0] == "_" and (member != "__init__" or name not in vars(module))
            if private or (version.startswith("11") and member in only_before_11):
                continue
            assert member in real[name], f"{name}.{member}"
            if inspect.isfunction(value):
                assert_same_parameters(value, real[name][member])
                checked += 1
    assert checked >= 18


def test_the_cuda_stand_in_matches_the_real_bindings():
    from cuda.bindings import runtime

    for name, value in vars(standins.CudaRuntime).items():
        if inspect.isfunction(value) and name != "__init__":
            assert_same_parameters(value, getattr(runtime, name).__doc__)
        elif inspect.isclass(value):
            assert all(getattr(getattr(runtime, name), x.name) == x.value for x in value)
        elif name.startswith("cuda"):
            assert getattr(runtime, name) == value
