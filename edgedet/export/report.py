"""The parity record that a bundle carries."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from edgedet.export.parity import Comparison, Tolerance

_COMPARISONS = ("pytorch", "fp32", "int8", "int8_rendered")


@dataclass(frozen=True)
class ParityReport:
    pytorch: Comparison | None = None
    """The source graph against PyTorch, from the export that traced it."""
    fp32: Comparison | None = None
    """The simplified float graph against the source graph."""
    int8: Comparison | None = None
    """INT8 with the bundle's ranges against the source graph, on the images given for it."""
    int8_rendered: Comparison | None = None
    """With no images given, `int8` is cited from the source, and this rechecks the new graph."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    passed_over: dict[str, str] = field(default_factory=dict)
    """Why each other precision was not chosen."""

    def lines(self, precision: str, *, traced: bool) -> list[str]:
        """For a person to read. `traced` says that PyTorch was run for this very export."""
        cited = ", cited from its record"
        shown = {f"Source against PyTorch{'' if traced else cited}": self.pytorch}
        if precision == "int8":
            shown[f"INT8 against the source{cited if self.int8_rendered else ''}"] = self.int8
            shown["INT8 against the source, rechecked"] = self.int8_rendered
        else:
            shown["FP32 against the source"] = self.fp32
        return [
            *(f"{title}: {found.summary()}." for title, found in shown.items() if found),
            *(f"Not {name.upper()}. {why}" for name, why in self.passed_over.items()),
        ]

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> ParityReport:
        return cls(
            **{name: Comparison(**fields[name]) for name in _COMPARISONS if fields[name]},
            tolerance=Tolerance(**fields["tolerance"]),
            passed_over=fields["passed_over"],
        )
