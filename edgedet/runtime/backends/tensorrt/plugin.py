"""Compiling and loading the deformable-conv plugin."""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from edgedet.contract import PLUGIN_OP, PLUGIN_VERSION
from edgedet.errors import EdgedetError
from edgedet.runtime.backends.tensorrt.cache import Entry
from edgedet.runtime.backends.tensorrt.library import version_of
from edgedet.zoo import DATA_ROOT

LIBRARY = "libedgedet_plugin.so"
SOURCE = DATA_ROOT / "plugins"
# JetPack leaves its compiler off the PATH.
_CUDA_BIN = "/usr/local/cuda/bin"


def source_bytes() -> bytes:
    paths = [SOURCE / "CMakeLists.txt", *sorted((SOURCE / "deform_conv").iterdir())]
    return b"".join(path.read_bytes() for path in paths)


def load_plugin(trt: Any, capability: str) -> Path:
    """Registers it with TensorRT, and returns its library. An error is a clause saying why not."""
    if version_of(trt) >= (11,):
        raise EdgedetError(f"it serves TensorRT 8.5 to 10, and this is {trt.__version__}")
    prebuilt = os.environ.get("EDGEDET_PLUGIN")
    library = Path(prebuilt).absolute() if prebuilt else _cached_library(trt, capability)
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise EdgedetError(f"it does not load ({error}); remove or rebuild it") from error
    if trt.get_plugin_registry().get_plugin_creator(PLUGIN_OP, PLUGIN_VERSION, "") is None:
        raise EdgedetError(f"{library} was built for another TensorRT; remove or rebuild it")
    return library


def compile_library(folder: Path, capability: str, *options: str) -> str:
    """Returns what the compilers printed."""
    search = os.pathsep.join([os.environ.get("PATH", ""), _CUDA_BIN])
    nvcc = shutil.which(os.environ.get("CUDACXX", "nvcc"), path=search)
    cmake = shutil.which("cmake")
    if not nvcc or not cmake:
        missing = "cmake" if nvcc else "nvcc"
        raise EdgedetError(f"{missing} is missing; run: sudo apt install cmake nvidia-jetpack-dev")
    settings = [f"-DCMAKE_CUDA_COMPILER={nvcc}", f"-DEDGEDET_ARCHITECTURES={capability}", *options]
    printed = ""
    for arguments in (["-S", str(SOURCE), "-B", str(folder), *settings], ["--build", str(folder)]):
        step = subprocess.run(
            [cmake, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        printed += step.stdout
        if step.returncode:
            lines = step.stdout.splitlines() or [f"cmake exited with {step.returncode}"]
            telling = [line for line in lines if "error:" in line or "fatal" in line]
            raise EdgedetError(f"it does not compile ({(telling or lines[-1:])[0].strip()})")
    return printed


def _cached_library(trt: Any, capability: str) -> Path:
    entry = Entry("so", source_bytes(), f"sm_{capability} TensorRT {trt.__version__}")
    with entry.locked():
        if entry.read() is None:
            with tempfile.TemporaryDirectory() as scratch:
                compile_library(Path(scratch), capability)
                entry.write((Path(scratch) / LIBRARY).read_bytes())
    return entry.path
