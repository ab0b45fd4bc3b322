"""The CUDA kernels' own source, built for the CPU through the shim, or for a GPU."""

import ctypes
import subprocess

import numpy as np

from edgedet.runtime.backends.tensorrt.plugin import SOURCE, compile_library

SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def build_on_cpu(program, *options, source=SOURCE):
    flags = ["-std=c++20", "-O1", "-march=native", "-fno-strict-aliasing", "-pthread", *options]
    files = [*sorted(source.glob("deform_conv/*.cu")), source / "cpu_shim/run_kernel.cpp"]
    command = ["g++", *flags, "-I", source / "cpu_shim", "-o", program, "-x", "c++", *files]
    subprocess.run(command, check=True)

    def launch(precision, sizes, arrays):
        finished = subprocess.run(
            [program, precision, *map(str, sizes)],
            input=b"".join(array.tobytes() for array in arrays),
            capture_output=True,
        )
        assert finished.returncode == 0, f"exit {finished.returncode}: {finished.stderr.decode()}"
        return np.frombuffer(finished.stdout, arrays[0].dtype)

    return as_the_plugin(launch)


def build_on_gpu(folder, cuda):
    """Runs as the backend runs an engine: in mapped memory, replayed from a CUDA graph."""
    compile_library(folder, cuda.capability, "-DEDGEDET_TENSORRT=OFF")
    library, stream = ctypes.CDLL(str(folder / "libedgedet_kernels.so")), cuda.new_stream()

    def launch(precision, sizes, arrays):
        batch, height, width, _, outputs = sizes
        unwritten = np.full(batch * height * width * outputs, np.nan, arrays[0].dtype)
        buffers, addresses = zip(*(cuda.mapped(x.shape, x.dtype) for x in (*arrays, unwritten)))
        problem = np.uint64(addresses).tobytes() + np.int32([*sizes, 0]).tobytes()
        statuses = []

        def enqueue():
            function = getattr(library, f"edgedet_deform_conv_{precision}")
            statuses.append(function(problem, ctypes.c_void_p(stream)))

        replay = cuda.record(stream, enqueue)
        for buffer, array in zip(buffers, (*arrays, unwritten)):
            buffer[:] = array
        replay()
        cuda.synchronize(stream)
        assert statuses == [0], f"exit {statuses}"
        return buffers[-1].copy()

    return as_the_plugin(launch)


def as_the_plugin(launch):
    def run(features, fields, kernel, bias):
        """Takes the plugin's inputs, and lays them out as TensorRT would for their type."""
        batch, inputs, height, width = features.shape
        sizes = batch, height, width, inputs, len(bias)
        if features.dtype != np.float16:
            output = launch("fp32", sizes, (features, fields, kernel, bias))
            return output.reshape(batch, -1, height, width)
        # Padding channels hold anything.
        fields = np.pad(fields, [(0, 0), (0, 5), (0, 0), (0, 0)], constant_values=np.nan)
        maps = (each.transpose(0, 2, 3, 1) for each in (features, fields))
        output = launch("fp16", sizes, (*maps, kernel, bias))
        return output.reshape(batch, height, width, -1).transpose(0, 3, 1, 2).copy()

    return run
