"""A survey from start to finish."""

from __future__ import annotations

import hashlib
import json
import logging
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Sequence

from edgedet.bundle import write_bundle
from edgedet.errors import EdgedetError
from edgedet.field.survey import folder
from edgedet.field.survey.cluster import Cluster
from edgedet.field.survey.density import map_density
from edgedet.field.survey.findings import Findings
from edgedet.field.survey.journal import Journal
from edgedet.field.survey.mosaic import survey_mosaic
from edgedet.field.survey.photos import survey_photos
from edgedet.field.survey.plots import read_plots
from edgedet.field.survey.report import as_html
from edgedet.field.survey.request import Request
from edgedet.field.survey.tally import Tally, tally
from edgedet.field.survey.views import Observer, Outcome, Sighting, View
from edgedet.locate import is_bundle, locate
from edgedet.progress import progress
from edgedet.runtime.detector import Detector, open_bundle
from edgedet.sources.images import images_at
from edgedet.version import __version__

log = logging.getLogger(__name__)


def survey(request: Request) -> dict[str, Any]:
    """Writes the results, and returns the summary."""
    photos = _photos(request)
    plots = read_plots(request.plots, request.plot_id) if request.plots else []
    model = locate(request.model)
    digest = hashlib.sha256(model.read_bytes()).hexdigest()
    with folder.claim(request.output) as work:
        if not is_bundle(model):  # converted once, and not by every worker
            write_bundle(work / "model.edgedet", open_bundle(model))
            model = work / "model.edgedet"
        options = {"confidence": request.confidence, "classes": request.classes}
        with Detector(model, device=request.device, **options) as detector:  # type: ignore[arg-type]
            settings, engine = detector.settings, f"{detector.backend} on {detector.device}"
        journal = Journal(work, (__version__, digest, engine, detector.confidence, request.classes))
        observer = Cluster(model, request) if request.cluster else Observer(model, request)

        def look(views: Sequence[View]) -> dict[View, Outcome]:
            return _look(views, observer, journal)

        with closing(observer):
            if photos:
                findings = survey_photos(photos, request, settings, look)
            else:
                findings = survey_mosaic(request, settings, look)

        names = settings.class_names
        classes = {n: name for n, name in enumerate(names) if name in (request.classes or names)}
        counts = tally(findings, plots, classes)
        density = map_density(findings, counts.points, request.cell)
        summary = {
            "format": folder.FORMAT_VERSION,
            "written_by": f"edgedet {__version__}",
            **counts.whole,
            "resolution_m": float(f"{findings.resolution:.4g}"),
            "cell_m": density.cell,
            **findings.facts,
            "plots": counts.rows,
            "skipped": findings.skipped,
            "notes": findings.notes + _notes(request, findings, counts, density.cell),
            "model_sha256": digest,
            "backend": engine,
            "request": {**asdict(request), "confidence": detector.confidence},
        }
        # Paths and a shapefile's dates become text, and a NaN among its fields null.
        summary = json.loads(json.dumps(summary, default=str), parse_constant=lambda _: None)
        report = as_html(summary, findings, counts, density, names)
        folder.publish(
            request.output,
            {
                folder.POINTS: folder.points_geojson(findings, counts, names, request.source),
                folder.PLOTS: [folder.plots_csv(counts)],
                folder.DENSITY: [density.as_geotiff()],
                folder.REPORT: [report.encode(errors="backslashreplace")],
                folder.SUMMARY: [json.dumps(summary, indent=2).encode()],
            },
        )
        journal.forget_the_rest()
    return dict(summary)


def _photos(request: Request) -> list[Path]:
    """Empty for an orthomosaic. Paths are absolute, so that a cluster's workers find them."""
    source = request.source
    if not source.exists():
        raise EdgedetError(f"{source} does not exist. Give a folder of photos or a GeoTIFF.")
    if source.is_file() and source.suffix.lower() not in (".jpg", ".jpeg"):
        return []
    photos = [
        path.absolute()
        for path in images_at(source)
        if not (path.name == folder.DENSITY and path.with_name(folder.SUMMARY).exists())
    ]
    if not photos:
        raise EdgedetError(f"{source} holds only a survey's results. Give a folder of photos.")
    return photos


def _look(
    views: Sequence[View], observer: Observer | Cluster, journal: Journal
) -> dict[View, Outcome]:
    recalled = {view: journal.recall(view) for view in views}
    outcomes: dict[View, Outcome] = {view: seen for view, seen in recalled.items() if seen}
    if outcomes:
        log.info("%d of %d parts are already searched.", len(outcomes), len(views))
    # In runs of one object size, since each size opens the model anew.
    left = sorted((v for v in views if v not in outcomes), key=lambda v: v.object_pixels or 0)
    with progress("Surveying") as report, closing(observer.observe_all(left)) as results:
        for view, outcome in results:
            outcomes[view] = outcome
            if isinstance(outcome, Sighting):
                journal.record(view, outcome)
            report(len(outcomes) / len(views), f"{len(outcomes)} of {len(views)} parts")
    return outcomes


def _notes(request: Request, findings: Findings, counts: Tally, cell: float) -> list[str]:
    notes = []
    if not counts.whole["count"]:
        notes.append(
            f"Nothing was found. Pixels are {findings.resolution * 1000:.3g} mm on the ground: if "
            "the model was trained at another resolution, give --object-size."
        )
    if counts.rows and all(row["count"] is None for row in counts.rows):
        longitude, latitude = findings.ground.centre
        notes.append(
            f"No plot lies on the imagery, which is at longitude {longitude:.5f}, latitude "
            f"{latitude:.5f}. Check the plots' coordinate system, and that longitude comes first."
        )
    if request.cell and cell != request.cell:
        notes.append(
            f"The area is too large for cells of {request.cell:g} m, so they are {cell:g} m."
        )
    return notes
