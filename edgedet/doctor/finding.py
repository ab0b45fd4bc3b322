"""One line of a check-up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from edgedet.errors import EdgedetError


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "absent", "warning", "fault"]
    """Absent is for what this machine has no need of. Only a fault stops detection."""
    detail: str
    remedy: str = ""

    @classmethod
    def of_error(cls, check: str, error: EdgedetError) -> Finding:
        """An error's first sentence is its cause, and the rest its remedy."""
        cause, _, remedy = str(error).partition(". ")
        return cls(check, "fault", cause, remedy)
