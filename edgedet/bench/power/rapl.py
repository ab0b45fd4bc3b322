"""The energy counters of Intel and AMD processors."""

from __future__ import annotations

from time import perf_counter
from typing import Iterator

from edgedet import jetson
from edgedet.bench.power.meter import Meter, NoPowerError, Reading
from edgedet.jetson import read_system_file, read_system_number


class Rapl(Meter):
    """Only packages are added: their cores are part of them, and `psys` holds them all."""

    name = "rapl"
    scope = "the CPU packages"
    silence = "its counters do not advance, as in a virtual machine"
    rank = 4

    def covers(self, device: str) -> bool:
        return device == "cpu"

    def read(self) -> Iterator[Reading]:
        zones = {
            read_system_file(z / "name"): z
            for z in jetson.ROOT.glob("sys/class/powercap/intel-rapl:*")
        }
        zones = {name: zone for name, zone in sorted(zones.items()) if name.startswith("package")}
        if not zones:
            raise NoPowerError("there are no energy counters")
        wraps_at = {
            name: read_system_number(z / "max_energy_range_uj") or 2**64
            for name, z in zones.items()
        }

        def counters() -> tuple[float, dict[str, int]]:
            found = {name: read_system_number(zone / "energy_uj") for name, zone in zones.items()}
            if None in found.values():
                raise NoPowerError("its counters need root")
            return perf_counter(), {name: value or 0 for name, value in found.items()}

        then, before = counters()
        for _ in self.ticks():
            now, after = counters()
            yield Reading(
                {n: (after[n] - before[n]) % wraps_at[n] / 1e6 / (now - then) for n in zones}
            )
            then, before = now, after
