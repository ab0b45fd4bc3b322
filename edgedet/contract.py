"""The names by which exported graphs and the backends that run them know each other."""

from __future__ import annotations

from typing import Sequence

INPUT = "pixels"
LEAST_LOGIT = "least_logit"
"""An optional input: box terms are computed only at the cells with a logit this high."""
PLUGIN_OP = "EdgedetDeformConv"
PLUGIN_VERSION = "1"
KEEP_FP32 = "/fp32/"
"""In the name of every node that must not run in half precision."""


def output_names(strides: Sequence[int]) -> list[str]:
    return [f"{kind}_{stride}" for stride in strides for kind in ("logits", "boxes")]
