"""TensorRT, CUDA, the plugin and the engine cache."""

from __future__ import annotations

import shutil
import tempfile
from typing import Iterator

from edgedet.doctor.finding import Finding
from edgedet.errors import EdgedetError, is_installed
from edgedet.runtime.backends.tensorrt.cache import cache_folder
from edgedet.runtime.backends.tensorrt.cuda import open_cuda
from edgedet.runtime.backends.tensorrt.library import import_tensorrt
from edgedet.runtime.backends.tensorrt.plugin import load_plugin

_LEAST_CACHE_BYTES = 200e6


def check_gpu(*, on_board: bool) -> Iterator[Finding]:
    if not on_board and not is_installed("tensorrt"):
        yield Finding("TensorRT", "absent", "not installed; Jetson bundles run on the CPU here")
        return
    trt = cuda = None
    try:
        trt = import_tensorrt()
        yield Finding("TensorRT", "ok", trt.__version__)
    except EdgedetError as error:
        yield Finding.of_error("TensorRT", error)
    try:
        cuda = open_cuda()
        with cuda.current():
            gpu = f"{cuda.gpu_name}, sm_{cuda.capability}, {cuda.free_bytes() / 1e9:.1f} GB free"
        yield Finding("CUDA", "ok", f"{gpu}, through {cuda.library}")
    except EdgedetError as error:
        yield Finding.of_error("CUDA", error)
    yield _cache()
    if trt and cuda:
        try:
            yield Finding("Plugin", "ok", str(load_plugin(trt, cuda.capability)))
        except EdgedetError as reason:
            remedy = "Until then, deformable convs run as slower standard ops."
            yield Finding("Plugin", "warning", str(reason), remedy)


def _cache() -> Finding:
    folder = cache_folder()
    remedy = "Set EDGEDET_CACHE to a folder with room, or each start will rebuild its engine."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Finding("Cache", "warning", f"cannot write to {folder}: {error.strerror}", remedy)
    free = shutil.disk_usage(folder).free
    detail = f"{folder}, {free / 1e9:.1f} GB free"
    if free < _LEAST_CACHE_BYTES:
        return Finding("Cache", "warning", detail, remedy)
    return Finding("Cache", "ok", detail)
