"""A feature pyramid by addition (Lin et al. 2017), which needs no concatenation."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from torch import Tensor
from torch.nn import functional


def top_down(laterals: list[Tensor], blends: Iterable[Callable[[Tensor], Tensor]]) -> list[Tensor]:
    """Both are finest first, as is the result."""
    levels: list[Tensor] = []
    for x, blend in reversed(list(zip(laterals, blends))):
        if levels:
            x = x + functional.interpolate(levels[0], scale_factor=2.0)
        levels.insert(0, blend(x.relu()))
    return levels
