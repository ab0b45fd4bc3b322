"""A Jetson's `tegrastats`. Its fields come and go, so they are found by pattern."""

from __future__ import annotations

import re

from edgedet.bench.power.child import ChildMeter
from edgedet.bench.power.meter import INTERVAL_SECONDS, Reading, rails_to_add

# Now, then the average, and on JetPack 7 a third value. Sizes of memory end in a unit of their own.
_RAIL = re.compile(r"(?<!\S)([A-Z]\w*) (\d{1,6})(?:mW)?(?:/\d+(?:mW)?){1,2}(?!\S)")
_TEMPERATURE = re.compile(r"(\w+)@(-?\d{1,3}(?:\.\d+)?)C")
_GPU_CLOCK = re.compile(r"GR3D_FREQ \d+%@\[?(\d{1,5})")
_SENSOR_OFF = -256


def parse_line(line: str) -> Reading | None:
    """None for a line that is not tegrastats'. Without root, some boards print no rails."""
    rails = {name: int(milliwatts) / 1000 for name, milliwatts in _RAIL.findall(line)}
    if not re.search(r"RAM \d+/\d+MB", line) and not any(
        n.startswith(("VDD_", "POM_")) for n in rails
    ):
        return None
    temperatures = [
        float(degrees)
        for sensor, degrees in _TEMPERATURE.findall(line)
        if sensor != "PMIC" and float(degrees) > _SENSOR_OFF  # PMIC is a constant
    ]
    clock = _GPU_CLOCK.search(line)
    return Reading(
        rails_to_add(rails), max(temperatures, default=None), float(clock[1]) if clock else None
    )


class Tegrastats(ChildMeter):
    """Ends only its own child: `tegrastats --stop` would end everyone's."""

    name = "tegrastats"
    scope = "the Jetson module"
    rank = 1

    def __init__(self) -> None:
        super().__init__(["tegrastats", "--interval", str(round(1000 * INTERVAL_SECONDS))])

    def parse(self, line: str) -> Reading | None:
        reading = parse_line(line)
        if reading and not reading.watts:
            self.silence = "it prints no power rails; run as root"
        return reading
