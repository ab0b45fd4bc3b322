"""A stored input and output that prove a backend computes here what it computed at export."""

from __future__ import annotations

import io
import json
from typing import Sequence

import numpy as np
from PIL import Image

from edgedet.bundle import SELF_TEST_IMAGE, SELF_TEST_OUTPUT, Bundle
from edgedet.errors import EdgedetError
from edgedet.runtime.decode import as_floats
from edgedet.runtime.lane import Network
from edgedet.runtime.letterbox import Letterbox
from edgedet.sources.images import as_bgr

_SAMPLES_PER_OUTPUT = 512
# INT8 rounding differs between processors; a broken network is off by 1 or more.
_LARGEST_ERROR = {"fp32": 0.05, "fp16": 0.05, "int8": 0.25}
_LEAST_SPREAD = 0.05


def make_self_test(network: Network, size: tuple[int, int], jpeg: bytes) -> dict[str, bytes]:
    """The bundle members that `run_self_test` reads."""
    expected = [sample.astype(float).round(3).tolist() for sample in _sample(network, size, jpeg)]
    return {SELF_TEST_IMAGE: jpeg, SELF_TEST_OUTPUT: json.dumps(expected).encode()}


def run_self_test(network: Network, bundle: Bundle) -> None:
    expected = [np.array(sample) for sample in json.loads(bundle.members[SELF_TEST_OUTPUT])]
    actual = _sample(network, bundle.settings.size, bundle.members[SELF_TEST_IMAGE])
    error = output_error(expected, actual)
    if not error <= _LARGEST_ERROR[bundle.precision]:
        raise EdgedetError(
            f"The self-test failed: the outputs here are off by {error:.2g} of their spread. "
            "Upgrade the inference library, or export the model again with --precision fp32."
        )


def output_error(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> float:
    """The worst output's RMS error, as a share of that output's own spread. NaN stays NaN."""
    if [output.shape for output in expected] != [output.shape for output in actual]:
        return float("inf")
    errors = [
        np.sqrt(np.mean(np.square(received - wanted))) / max(wanted.std(), _LEAST_SPREAD)
        for wanted, received in zip(expected, actual)
    ]
    return float(np.max(errors))


def _sample(network: Network, size: tuple[int, int], jpeg: bytes) -> list[np.ndarray]:
    outputs = network(Letterbox(size)(as_bgr(Image.open(io.BytesIO(jpeg), formats=["JPEG"]))))
    steps = np.arange(_SAMPLES_PER_OUTPUT, dtype=np.int64)
    # A large prime stride visits every channel and all parts of the map.
    return [output.take(steps * 1_000_003 % output.size) for output in as_floats(outputs)]
