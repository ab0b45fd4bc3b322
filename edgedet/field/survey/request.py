"""What a survey is asked to do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

from edgedet.errors import EdgedetError


@dataclass(frozen=True)
class Request:
    """Lengths are in metres and angles in degrees."""

    model: str
    source: Path
    output: Path
    plots: Path | None = None
    plot_id: str | None = None
    cell: float | None = None
    crop_height: float = 0.0
    height: float | None = None
    field_of_view: float | None = None
    yaw_offset: float = 0.0
    object_size: float | None = None
    confidence: float | None = None
    classes: tuple[str, ...] | None = None
    tile: bool | None = None
    device: str | None = None
    cluster: str | None = None

    def __post_init__(self) -> None:
        for option, value in (
            ("--cell", self.cell),
            ("--height", self.height),
            ("--field-of-view", self.field_of_view),
            ("--object-size", self.object_size),
        ):
            if value is not None and not 0 < value < math.inf:
                raise EdgedetError(f"{option} is {value}. Give a number above 0.")
        if not 0 <= self.crop_height < math.inf:
            raise EdgedetError(f"--crop-height is {self.crop_height}. Give 0 or more, in metres.")
        if not -360 <= self.yaw_offset <= 360:
            raise EdgedetError(f"--yaw-offset is {self.yaw_offset}. Give degrees from -360 to 360.")
        if self.plot_id and not self.plots:
            raise EdgedetError("--plot-id names a field of the plots. Give --plots too.")
        if self.object_size and self.tile is False:
            raise EdgedetError("--object-size has no effect with --no-tile. Leave one of them out.")
