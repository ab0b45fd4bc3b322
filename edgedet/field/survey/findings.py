"""What a survey found, whichever kind of imagery it read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Sequence

import numpy as np
import shapely
from pyproj import CRS

from edgedet.field.survey.ground import Ground
from edgedet.field.survey.views import View
from edgedet.runtime.decode import Candidates


@dataclass
class Findings:
    ground: Ground
    covered: shapely.Geometry
    """The ground that was searched, in metres."""
    found: Candidates
    places: np.ndarray
    """Each object's longitude and latitude."""
    views: Sequence[View]
    seen_in: np.ndarray
    """Each object's index into `views`."""
    resolution: float
    """Metres a pixel."""
    skipped: list[dict[str, str]]
    notes: list[str]
    facts: dict[str, Any] = field(default_factory=dict)
    """Entries for the summary that only this kind of imagery has."""
    crs: CRS | None = None
    coordinates: np.ndarray | None = None
    """Each object's x and y in `crs`, which is an orthomosaic's own."""
