"""How long a run lasts."""

from __future__ import annotations

from dataclasses import dataclass

from edgedet.durations import parse_duration
from edgedet.errors import EdgedetError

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
        return cls(parse_duration(time or _DEFAULT_TIME), None)

    def progress(self, seconds: float, epochs: float) -> float:
        """The share used; 1 or more when it is spent."""
        return seconds / self.seconds if self.seconds else epochs / (self.epochs or 1)
