"""`edgedet predict`."""

import logging
from contextlib import closing
from pathlib import Path
from typing import List, Optional

import typer
from typer.core import TyperCommand

from edgedet.cli.options import DEVICE, TILE
from edgedet.errors import EdgedetError

log = logging.getLogger(__name__)


class Command(TyperCommand):
    def parse_args(self, ctx, args: List[str]) -> List[str]:  # type: ignore[no-untyped-def]
        """Let `--classes car van` take several names; options otherwise take one."""
        spelled_out: List[str] = []
        for argument in args:
            another = spelled_out[-2:-1] == ["--classes"] and not argument.startswith("-")
            is_source = Path(argument).suffix or "/" in argument
            spelled_out += ["--classes", argument] if another and not is_source else [argument]
        return super().parse_args(ctx, spelled_out)


def command(
    model: str = typer.Argument(
        help="Shipped weights, a bundle, a run, or an Ultralytics .pt or .onnx."
    ),
    sources: List[Path] = typer.Argument(help="Images, or folders of them."),
    output: Optional[Path] = typer.Option(
        None, "--output", "-o", help="A folder for JSON, CSV, labels and drawn images."
    ),
    confidence: Optional[float] = typer.Option(None, help="Default: the model's own."),
    classes: Optional[List[str]] = typer.Option(None, help="Report only these classes."),
    tile: Optional[bool] = TILE,
    object_size: Optional[float] = typer.Option(
        None, help="The objects' typical side in pixels. Default: as in the training photos."
    ),
    ground_resolution: Optional[float] = typer.Option(
        None, help="Metres a pixel. With it, --object-size is in metres."
    ),
    device: Optional[str] = DEVICE,
    max_detections: Optional[int] = typer.Option(None, help="A cap for each image. Default: none."),
    draw: bool = typer.Option(True, help="Write the drawn images."),
    as_json: bool = typer.Option(False, "--json", help="Print the detections as JSON."),
) -> None:
    """Detect objects in images and print their counts."""
    from edgedet.predict import tables
    from edgedet.predict.batch import detect_all, find_images
    from edgedet.predict.output import OutputFolder
    from edgedet.runtime.detector import Detector

    images = find_images(sources, output)
    detector = Detector(
        model,
        confidence=confidence,
        classes=classes or None,
        tile=tile,
        object_size=object_size,
        ground_resolution=ground_resolution,
        device=device,
        max_detections=max_detections,
    )
    folder = OutputFolder(output, images) if output else None
    outcomes = []
    try:
        keep_drawing = folder.add_drawing if folder and draw else None
        with detector, closing(detect_all(detector, images, keep_drawing)) as results:
            for outcome in results:
                outcomes.append(outcome)
                if outcome.found is None:
                    log.error("%s", outcome.error)
                elif not as_json:
                    capped = " (capped)" if outcome.found.capped else ""
                    print(f"{outcome.path}: {len(outcome.found)}{capped}")
    finally:
        missed = len(images) - sum(outcome.found is not None for outcome in outcomes)
        written = folder.finish(outcomes, complete=not missed) if folder else None
        if written:
            log.info("Wrote the results to %s.", written)
    if as_json:
        print(tables.as_json(outcomes), end="")
    if missed:
        raise EdgedetError(f"{missed} of {len(images)} images have no result; see above.")
