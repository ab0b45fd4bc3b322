"""Tests and times the deformable-conv kernel beside im2col-and-GEMM and torchvision.

    make kernel

Needs nvcc and CMake. Without a CUDA GPU it reports registers, spills and bytes moved alone.
Exits with 1 if a result is wrong or the target is missed.
"""

from __future__ import annotations

import argparse
import ctypes
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from edgedet.cli.printing import print_table
from edgedet.runtime.backends.tensorrt.plugin import compile_library

TARGET = 3
CHANNELS, TAPS, FIELDS, PADDED_FIELDS = 32, 9, 27, 32
STRIDES = (4, 8, 16, 32)
REPEATS, ROUNDS = 20, 15
TOLERANCE = {torch.float16: 2e-2, torch.float32: 1e-4}


class Problem(ctypes.Structure):
    """`DeformConv` of deform_conv.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("features", "fields", "kernel", "bias", "output")),
        *((name, ctypes.c_int) for name in ("batch", "height", "width", "inputs", "outputs")),
    )


def launcher(function: Any, tensors: list[Tensor], side: int) -> Callable[[], None]:
    def launch() -> None:
        problem = Problem(*(each.data_ptr() for each in tensors), 1, side, side, CHANNELS, CHANNELS)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        status = function(ctypes.byref(problem), stream)
        if status:
            raise RuntimeError(f"{function.__name__} gave CUDA error {status}")

    return launch


def contenders(library: ctypes.CDLL, inputs: list[Tensor]) -> dict[str, Callable[[], Tensor]]:
    """Each gets its own best layout, prepared beforehand, and returns a view as NCHW."""
    features, fields, weight, bias = inputs
    side = features.shape[-1]
    by_tap = weight.flatten(2).permute(2, 1, 0).contiguous()

    def with_torchvision() -> Tensor:
        offsets, mask = fields[:, : 2 * TAPS], fields[:, 2 * TAPS :].sigmoid()
        return torchvision.ops.deform_conv2d(features, offsets, weight, bias, padding=1, mask=mask)

    if features.dtype != torch.float16:
        output = torch.empty_like(features)
        run = launcher(
            library.edgedet_deform_conv_fp32, [features, fields, by_tap, bias, output], side
        )
        return {"fused": lambda: run() or output, "torchvision": with_torchvision}

    padded = functional.pad(fields, (0, 0, 0, 0, 0, PADDED_FIELDS - FIELDS))
    last = [each.permute(0, 2, 3, 1).contiguous() for each in (features, padded)]
    output = torch.empty_like(last[0])
    fused = launcher(library.edgedet_deform_conv_fp16, [*last, by_tap, bias, output], side)
    columns = features.new_empty(CHANNELS * TAPS, side * side)
    im2col = launcher(library.edgedet_im2col_fp16, [features, fields, by_tap, bias, columns], side)

    def with_gemm() -> Tensor:
        im2col()
        return torch.addmm(bias[:, None], weight.flatten(1), columns).view_as(features)

    return {
        "fused": lambda: fused() or output.permute(0, 3, 1, 2),
        "im2col": with_gemm,
        "torchvision": with_torchvision,
    }


def microseconds(runs: dict[str, Callable[[], Tensor]]) -> dict[str, float]:
    """Replays CUDA graphs by turns, so that neither Python nor launching is timed."""
    graphs = {name: torch.cuda.CUDAGraph() for name in runs}
    for name, graph in graphs.items():
        with torch.cuda.graph(graph):
            for _ in range(REPEATS):
                runs[name]()
    times: dict[str, list[float]] = {name: [] for name in runs}
    for name, graph in list(graphs.items()) * ROUNDS:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times[name].append(1000 * start.elapsed_time(end) / REPEATS)
    return {name: sorted(values)[ROUNDS // 2] for name, values in times.items()}


def check_and_time(library: ctypes.CDLL, side: int, dtype: torch.dtype) -> dict[str, Any]:
    torch.manual_seed(side)
    maps = [torch.randn(1, channels, side, side) for channels in (CHANNELS, FIELDS)]
    weights = [torch.randn(CHANNELS, CHANNELS, 3, 3) / 17, torch.randn(CHANNELS)]
    inputs = [each.to("cuda", dtype) for each in maps + weights]
    expected = contenders(library, [each.double() for each in inputs])["torchvision"]()
    runs = contenders(library, inputs)
    errors = {name: (run() - expected).abs().max().item() for name, run in runs.items()}
    del errors["torchvision"]  # in FP16 it rounds its coordinates
    times = microseconds(runs)
    return {
        "side": side,
        "type": str(dtype).removeprefix("torch."),
        "error": errors["fused"],
        "right": all(error <= TOLERANCE[dtype] for error in errors.values()),
        **{f"{name}_us": times.get(name) for name in ("fused", "im2col", "torchvision")},
        "lead": min(time for name, time in times.items() if name != "fused") / times["fused"],
    }


def print_resources(printed: str) -> None:
    pattern = (
        r"deform_conv_(fp\d\d)\S* for '(sm_\d+)'.*?(\d+) bytes spill stores"
        r".*?Used (\d+) registers(?:[^\n]*?(\d+) bytes smem)?"
    )
    columns = ("kernel", "architecture", "spilled_bytes", "registers", "shared_bytes")
    rows = [dict(zip(columns, found.groups("0"))) for found in re.finditer(pattern, printed, re.S)]
    print_table(rows, dict.fromkeys(columns, ""))


def print_traffic(sides: list[int]) -> None:
    """Counted from the shapes, in FP16: each tensor once, and a column matrix out and back."""
    fused, columns = 2 * CHANNELS + PADDED_FIELDS, 2 * CHANNELS + FIELDS + 2 * TAPS * CHANNELS
    rows = [
        {"side": side, "fused_mb": 2e-6 * fused * side**2, "im2col_mb": 2e-6 * columns * side**2}
        for side in sides
    ]
    print_table(rows, {"side": "d", "fused_mb": ".2f", "im2col_mb": ".2f"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help="LSM-YOLO's input size")
    parser.add_argument("--architectures", help="default: this GPU's, or else 72;87")
    arguments = parser.parse_args()
    sides = [arguments.size // stride for stride in STRIDES]
    has_gpu = torch.cuda.is_available()
    own = "{}{}".format(*torch.cuda.get_device_capability()) if has_gpu else "72;87"
    with tempfile.TemporaryDirectory() as folder:
        architectures = arguments.architectures or own
        print_resources(compile_library(Path(folder), architectures, "-DEDGEDET_TENSORRT=OFF"))
        library = ctypes.CDLL(f"{folder}/libedgedet_kernels.so")
    print_traffic(sides)
    if not has_gpu:
        print("Untimed and untested: there is no CUDA GPU here.")
        return

    rows = [check_and_time(library, side, dtype) for dtype in TOLERANCE for side in sides]
    times = {f"{name}_us": ".1f" for name in ("fused", "im2col", "torchvision")}
    print_table(
        rows, {"type": "", "side": "d", "error": ".1e", "right": "", **times, "lead": ".2f"}
    )
    fused, *others = (sum(row[key] for row in rows[: len(sides)]) for key in times)
    lead = min(others) / fused
    print(
        f"{torch.cuda.get_device_name()}: {lead:.2f}x over all FP16 levels; the target is {TARGET}."
    )
    sys.exit(lead < TARGET or not all(row["right"] for row in rows))


if __name__ == "__main__":
    main()
