"""Lengths of time as users type them."""

from __future__ import annotations

import re

from edgedet.errors import EdgedetError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}
_PART = r"(\d+(?:\.\d+)?)([smh])"


def parse_duration(given: str) -> float:
    text = given.strip().lower()
    seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))
    if not re.fullmatch(f"({_PART})+", text) or not seconds:
        raise EdgedetError(f"'{given}' is not a duration. Give one such as 90s, 30m or 1h30m.")
    return seconds
