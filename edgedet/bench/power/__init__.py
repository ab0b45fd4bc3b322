"""Power meters. Each module has a subclass of `Meter`; list a new one here."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Collection, Iterator

from edgedet.bench.power.hwmon import Hwmon
from edgedet.bench.power.meter import Meter, NoPowerError
from edgedet.bench.power.nvml import Nvml
from edgedet.bench.power.outside import MeterCommand, MeterLog
from edgedet.bench.power.rapl import Rapl
from edgedet.bench.power.tegrastats import Tegrastats
from edgedet.errors import EdgedetError, check_choice

_BUILT_IN = {meter.name: meter for meter in (Tegrastats, Hwmon, Nvml, Rapl)}
"""In order of preference."""


@dataclass(frozen=True)
class MeterChoice:
    """With no field set, the first built-in meter that works."""

    name: str | None = None
    command: str | None = None
    log: Path | None = None

    def __post_init__(self) -> None:
        if sum(each is not None for each in (self.name, self.command, self.log)) > 1:
            raise EdgedetError("Give only one of --meter, --meter-command and --meter-log.")
        if self.name is not None:
            check_choice("meter", self.name, _BUILT_IN)

    def candidates(self) -> list[Callable[[], Meter]]:
        command, log = self.command, self.log
        if command is not None:
            return [lambda: MeterCommand(command)]
        if log is not None:
            return [lambda: MeterLog(log)]
        return [_BUILT_IN[self.name]] if self.name else list(_BUILT_IN.values())


@contextmanager
def open_meter(choice: MeterChoice, devices: Collection[str]) -> Iterator[Meter | str]:
    """A meter that is giving readings, or else why there is none."""
    reasons = []
    for make in choice.candidates():
        meter = make()
        with ExitStack() as stack:
            try:
                if not any(map(meter.covers, devices)):
                    raise NoPowerError(f"it measures only {meter.scope}")
                stack.enter_context(meter.running())
            except NoPowerError as reason:
                reasons.append(f"{meter.name}: {reason}")
                continue
            yield meter
            return
    yield "; ".join(reasons)
