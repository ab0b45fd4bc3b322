"""Counts and densities for each plot. Ground that was not seen has no count, rather than 0."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np
import shapely

from edgedet.field.survey.findings import Findings
from edgedet.field.survey.ground import areas_only
from edgedet.field.survey.plots import Plot

# Less than this share is the rounding of an edge that the plot and the imagery have in common.
_LEAST_COVERAGE = 1e-3


class Tally(NamedTuple):
    whole: dict[str, Any]
    rows: list[dict[str, Any]]
    outlines: list[shapely.Geometry]
    """Of the plots, in metres on the ground."""
    points: np.ndarray
    """Of the objects, likewise."""
    plot_of: np.ndarray
    """Each object's first plot as an index into `rows`, or -1."""


def tally(findings: Findings, plots: Sequence[Plot], classes: Mapping[int, str]) -> Tally:
    points, covered = findings.ground.from_degrees(findings.places), findings.covered
    class_id = findings.found.class_id
    outlines = [areas_only(findings.ground.place(plot.shape)) for plot in plots]
    by_x = np.argsort(points[:, 0])
    sorted_x = points[by_x, 0]
    plot_of, rows = np.full(len(points), -1), []
    shapely.prepare(covered)
    for index, (plot, outline) in enumerate(zip(plots, outlines)):
        near = by_x[slice(*np.searchsorted(sorted_x, outline.bounds[::2]))]
        inside = near[shapely.contains_xy(outline, points[near])]
        plot_of[inside[plot_of[inside] < 0]] = index
        seen = outline if covered.contains(outline) else outline & covered
        row = {"plot": plot.name, **_figures(class_id[inside], outline.area, seen.area, classes)}
        rows.append({**row, **{f"plot_{k}" if k in row else k: v for k, v in plot.fields.items()}})
    whole = _figures(class_id, covered.area, covered.area, classes)
    return Tally(whole, rows, outlines, points, plot_of)


def _figures(
    class_id: np.ndarray, area: float, covered: float, classes: Mapping[int, str]
) -> dict[str, Any]:
    seen = bool(len(class_id) or covered > _LEAST_COVERAGE * area) and covered > 0
    by_class = classes.items() if len(classes) > 1 else ()
    return {
        "count": len(class_id) if seen else None,
        "density_per_m2": _rounded(len(class_id) / covered) if seen else None,
        "coverage": round(covered / area, 4) if seen else 0.0,
        "area_m2": _rounded(area),
        "covered_m2": _rounded(covered) if seen else 0.0,
        **{f"count_{name}": int((class_id == n).sum()) if seen else None for n, name in by_class},
    }


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
