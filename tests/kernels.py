"""The CUDA kernels' own source, built for the CPU through the shim."""

import subprocess

import numpy as np

from edgedet.runtime.backends.tensorrt.plugin import SOURCE

SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def build_on_cpu(program, *options, source=SOURCE):
    flags = ["-std=c++20", "-O1", "-march=native", "-fno-strict-aliasing", "-pthread", *options]
    files = [*sorted(source.glob("deform_conv/*.cu")), source / "cpu_shim/run_kernel.cpp"]
    command = ["g++", *flags, "-I", source / "cpu_shim", "-o", program, "-x", "c++", *files]
    subprocess.run(command, check=True)

    def run(features, fields, kernel, bias):
        """Takes the plugin's inputs, and lays them out as TensorRT would for their type."""
        half = features.dtype == np.float16
        batch, inputs, height, width = features.shape
        if half:
            # Padding channels hold anything.
            fields = np.pad(fields, [(0, 0), (0, 5), (0, 0), (0, 0)], constant_values=np.nan)
            features, fields = features.transpose(0, 2, 3, 1), fields.transpose(0, 2, 3, 1)
        sizes = map(str, (batch, height, width, inputs, len(bias)))
        finished = subprocess.run(
            [program, "fp16" if half else "fp32", *sizes],
            input=b"".join(array.tobytes() for array in (features, fields, kernel, bias)),
            capture_output=True,
        )
        assert finished.returncode == 0, f"exit {finished.returncode}: {finished.stderr.decode()}"
        output = np.frombuffer(finished.stdout, features.dtype)
        if half:
            return output.reshape(batch, height, width, -1).transpose(0, 3, 1, 2).copy()
        return output.reshape(batch, -1, height, width)

    return run
