"""How long a run lasts."""

from __future__ import annotations

import re
from dataclasses import dataclass

from edgedet.errors import EdgedetError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}
_DEFAULT_TIME = "30m"


@dataclass(frozen=True)
class Budget:
    seconds: float | None
    epochs: int | None

    @classmethod
    def parse(cls, time: str | None, epochs: int | None) -> Budget:
        if epochs is not None:
            if time is not None or epochs < 1:
                raise EdgedetError("Give either --time, or --epochs of 1 or more.")
            return cls(None, epochs)
        text = (time or _DEFAULT_TIME).strip().lower()
        part = r"(\d+(?:\.\d+)?)([smh])"
        seconds = sum(float(count) * _UNIT_SECONDS[unit] for count, unit in re.findall(part, text))
        if not re.fullmatch(f"({part})+", text) or not seconds:
            raise EdgedetError(f"'{time}' is not a duration. Give one such as 90s, 30m or 1h30m.")
        return cls(seconds, None)

    def progress(self, seconds: float, epochs: float) -> float:
        """The share used; 1 or more when it is spent."""
        return seconds / self.seconds if self.seconds else epochs / (self.epochs or 1)
