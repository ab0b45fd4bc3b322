"""Building a zoo model from its description."""

from __future__ import annotations

import importlib
from typing import Any

from edgedet import zoo
from edgedet.models.network import DetectionNetwork


def build(
    architecture: str, classes: int, options: dict[str, Any] | None = None
) -> DetectionNetwork:
    """`options` override the description's; a family is the module of its name in this package."""
    description = zoo.description(architecture)
    family = importlib.import_module(f"edgedet.models.{description['family']}")
    return family.Network(classes, **{**description["options"], **(options or {})})
