"""From a network's raw outputs to scored boxes. Only cells past the threshold are decoded."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Sequence, Union

import numpy as np

from edgedet.errors import EdgedetError

_OUTWARDS = np.array([-1, -1, 1, 1], np.float32)


class DeadNetworkError(EdgedetError):
    """The outputs are all zero, or not all finite."""


@dataclass(frozen=True)
class Quantized:
    """An INT8 output. It is thresholded as it is, and only the survivors become floats."""

    integers: np.ndarray
    scale: float
    zero: int

    def real(self, integers: np.ndarray) -> np.ndarray:
        return (integers.astype(np.float32) - self.zero) * np.float32(self.scale)


Output = Union[np.ndarray, Quantized]


def as_floats(outputs: Sequence[Output]) -> list[np.ndarray]:
    return [x.real(x.integers) if isinstance(x, Quantized) else x for x in outputs]


class Candidates(NamedTuple):
    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray

    def take(self, rows: np.ndarray) -> Candidates:
        return Candidates(self.xyxy[rows], self.confidence[rows], self.class_id[rows])

    @staticmethod
    def join(parts: Sequence[Candidates]) -> Candidates:
        return parts[0] if len(parts) == 1 else Candidates(*map(np.concatenate, zip(*parts)))


def logit(confidence: float) -> float:
    return math.log(max(confidence, 1e-30)) - math.log(max(1 - confidence, 1e-30))


def decode(outputs: Sequence[Output], strides: Sequence[int], threshold: float) -> Candidates:
    """`outputs` alternates each level's logits and box terms, both (1, rows, columns, n)."""
    least_logit = logit(threshold)
    return Candidates.join(
        [
            _decode_level(logits, terms, stride, least_logit)
            for logits, terms, stride in zip(outputs[::2], outputs[1::2], strides)
        ]
    )


def _decode_level(logits: Output, terms: Output, stride: int, least_logit: float) -> Candidates:
    stored = _stored(logits)
    _, rows, columns, classes = stored.shape
    _check_alive(stored)
    if isinstance(logits, Quantized):
        least_logit = math.ceil(least_logit / logits.scale) + logits.zero
    cells = (stored.ravel() >= least_logit).nonzero()[0]
    if classes == 1:
        best, class_id = stored.take(cells), np.zeros(len(cells), np.intp)
    else:
        cells = np.unique(cells // classes)
        survivors = stored.reshape(-1, classes).take(cells, 0)
        best, class_id = survivors.max(1), survivors.argmax(1)
    distances = _stored(terms).reshape(rows * columns, -1).take(cells, 0)
    if len(cells):
        _check_alive(_stored(terms) if isinstance(terms, Quantized) else distances)
    best, distances = _real(logits, best), _real(terms, distances)
    if distances.shape[1] > 4:
        distances = _expected_distances(distances)
    xyxy = distances * (_OUTWARDS * stride)
    xyxy += _cell_centres(rows, columns, stride).take(cells, 0)
    return Candidates(xyxy, 1 / (1 + np.exp(-best)), class_id)


def _stored(output: Output) -> np.ndarray:
    return output.integers if isinstance(output, Quantized) else output


def _real(output: Output, values: np.ndarray) -> np.ndarray:
    return output.real(values) if isinstance(output, Quantized) else values


def _expected_distances(terms: np.ndarray) -> np.ndarray:
    bins = terms.shape[1] // 4
    weights = terms.reshape(-1, bins)
    weights = np.exp(weights - weights.max(1, keepdims=True))
    return ((weights * np.arange(bins, dtype=np.float32)).sum(1) / weights.sum(1)).reshape(-1, 4)


@lru_cache(maxsize=32)
def _cell_centres(rows: int, columns: int, stride: int) -> np.ndarray:
    y, x = np.divmod(np.arange(rows * columns), columns)
    return ((np.stack([x, y, x, y], 1) + 0.5) * stride).astype(np.float32)


def _check_alive(values: np.ndarray) -> None:
    """A broken network must never pass for an empty scene."""
    total = float(values.any() if values.dtype == np.int8 else values.sum())
    if not math.isfinite(total) or (total == 0 and not values.any()):
        fault = "only zeros" if total == 0 else "NaN or infinite values"
        raise DeadNetworkError(
            f"The network returned {fault}, so this frame has no result. "
            "Export the model again, in FP32 if the fault stays, and check the device."
        )
