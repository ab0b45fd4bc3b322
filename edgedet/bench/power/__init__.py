"""Power meters. To add one, add a module with a subclass of `Meter` that has a name."""

from __future__ import annotations

import importlib
import pkgutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Collection, Iterator

from edgedet.bench.power.meter import Meter, NoPowerError
from edgedet.bench.power.outside import MeterCommand, MeterLog
from edgedet.errors import EdgedetError, check_choice


def built_in_meters() -> dict[str, type[Meter]]:
    """By name, in order of preference."""
    found = {
        value.name: value
        for module in pkgutil.iter_modules(__path__, f"{__name__}.")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, type) and issubclass(value, Meter) and value.name and value.built_in
    }
    return dict(sorted(found.items(), key=lambda pair: pair[1].rank))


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
            check_choice("meter", self.name, built_in_meters())

    def candidates(self) -> list[Callable[[], Meter]]:
        command, log = self.command, self.log
        if command is not None:
            return [lambda: MeterCommand(command)]
        if log is not None:
            return [lambda: MeterLog(log)]
        meters = built_in_meters()
        return [meters[self.name]] if self.name else list(meters.values())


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
