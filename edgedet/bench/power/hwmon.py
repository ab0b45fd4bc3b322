"""INA current sensors through Linux's hwmon: a Jetson's own, or one wired to a Pi."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator, Sequence

from edgedet import jetson
from edgedet.bench.power.meter import Meter, NoPowerError, Reading, rails_to_add
from edgedet.jetson import read_system_file, read_system_number


def find_sensors() -> list[Path]:
    listed = (
        f
        for f in jetson.ROOT.glob("sys/class/hwmon/hwmon*")
        if read_system_file(f / "name").startswith("ina")
    )
    on_jetson = jetson.ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*")
    return sorted({folder.resolve() for folder in (*listed, *on_jetson)})


def read_rails(sensors: Sequence[Path]) -> dict[str, float]:
    rails = {}
    for folder in sensors:
        microwatts = read_system_number(folder / "power1_input")
        if microwatts is not None:
            rails[f"{read_system_file(folder / 'name')} {folder.name}"] = microwatts / 1e6
            continue
        for channel in (1, 2, 3):  # an INA3221's later ones are shunt voltages and sums
            label = read_system_file(folder / f"in{channel}_label") or f"{folder.name}.{channel}"
            millivolts, milliamps = (
                read_system_number(folder / f"{kind}{channel}_input") for kind in ("in", "curr")
            )
            if millivolts is not None and milliamps is not None and label != "NC":
                rails[label] = millivolts * milliamps / 1e6
    return rails


class Hwmon(Meter):
    name = "hwmon"
    scope = "what the INA sensors feed"
    silence = "its INA sensors read zero"
    rank = 2

    def read(self) -> Iterator[Reading]:
        sensors = find_sensors()
        if not read_rails(sensors):
            raise NoPowerError("its INA sensors need root" if sensors else "there is no INA sensor")
        for _ in self.ticks():
            yield Reading(rails_to_add(read_rails(sensors)))
