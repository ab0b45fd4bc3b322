"""The parity record that a bundle carries."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from edgedet.export.parity import Comparison, Tolerance


@dataclass
class ParityReport:
    pytorch: Comparison | None = None
    """The source graph against PyTorch, from the export that traced it."""
    own: Comparison | None = None
    """This bundle's graph against the source graph."""
    records: dict[str, Comparison] = field(default_factory=dict)
    """By scheme, such as "tensorrt/int8": the last check on given images, by this export or an
    earlier one of the same weights and ranges. An export without images cites it."""
    spared_layers: list[str] = field(default_factory=list)
    """The convs that "tensorrt/int8" leaves in FP16 in order to pass."""
    logit_shifts: dict[str, float] = field(default_factory=dict)
    """By scheme: what is taken off the logits in order to pass."""
    tolerance: Tolerance = field(default_factory=Tolerance)
    passed_over: dict[str, str] = field(default_factory=dict)
    """Why each other precision was not chosen."""
    notes: list[str] = field(default_factory=list)

    def lines(self, scheme: str, *, traced: bool) -> list[str]:
        """For a person to read. `traced` says that PyTorch was run for this very export."""
        backend, precision = scheme.split("/")
        cited, title = ", cited from its record", f"{precision.upper()} against the source"
        if backend == "tensorrt":
            title = f"Simulated {title}"
        shown = {f"Source against PyTorch{'' if traced else cited}": self.pytorch, title: self.own}
        if self.own and self.own.rendered:
            shown[title + cited] = self.records.get(scheme)
        lines = [f"{title}: {found.summary()}." for title, found in shown.items() if found]
        lines += self.notes
        if scheme in self.logit_shifts:
            lines.append(f"Logits moved by {-self.logit_shifts[scheme]:+.2f} to keep the count.")
        if scheme == "tensorrt/int8" and self.spared_layers:
            lines.append(f"Left in FP16 to pass the gate: {', '.join(self.spared_layers)}.")
        return lines + [f"Not {name.upper()}. {why}" for name, why in self.passed_over.items()]

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), indent=2).encode()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> ParityReport:
        return cls(
            pytorch=fields["pytorch"] and Comparison.from_json(fields["pytorch"]),
            own=Comparison.from_json(fields["own"]),
            records={name: Comparison.from_json(each) for name, each in fields["records"].items()},
            spared_layers=list(map(str, fields["spared_layers"])),
            logit_shifts={name: float(x) for name, x in fields.get("logit_shifts", {}).items()},
            tolerance=Tolerance(**fields["tolerance"]),
            passed_over=dict(fields["passed_over"]),
            notes=list(fields["notes"]),
        )
