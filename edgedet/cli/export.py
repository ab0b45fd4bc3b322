"""`edgedet export`."""

from pathlib import Path
from typing import Optional

import typer

from edgedet.errors import EdgedetError, needs_extra
from edgedet.locate import BUNDLE_SUFFIX, is_bundle, locate
from edgedet.settings import parse_size
from edgedet.zoo import DEFAULT_MODEL, shipped_weights


def command(
    model: str = typer.Argument(
        DEFAULT_MODEL, help="Shipped weights, a run, a bundle or an Ultralytics .pt."
    ),
    target: str = typer.Option("cpu", help="What will run the bundle."),
    size: Optional[str] = typer.Option(None, help="Input size, such as 640 or 640x384."),
    precision: Optional[str] = typer.Option(
        None, help="fp32 or int8. Default: the fastest that passes the parity gate."
    ),
    data: Optional[Path] = typer.Option(
        None, help="Photos, labelled or not, or a video, to calibrate and check on."
    ),
    output: Optional[Path] = typer.Option(
        None, "--output", "-o", help="The bundle. Default: MODEL-TARGET.edgedet."
    ),
    max_map_loss: Optional[float] = typer.Option(
        None, min=0, help="Allowed loss in mAP50-95 points. Default: 0.1 in FP32, 1 in INT8."
    ),
    max_count_bias: float = typer.Option(2, min=0, help="Allowed change in count, in percent."),
    min_box_f1: float = typer.Option(0.95, min=0, max=1, help="Agreement needed without labels."),
) -> None:
    """Export a model as one bundle, if it still detects the same things."""
    path, input_size = locate(model), parse_size(size) if size else None
    output = output or Path(f"{_short_name(model)}-{target}{BUNDLE_SUFFIX}")
    if not is_bundle(output) or output.is_dir():
        raise EdgedetError(
            f"{output} cannot be a bundle. Give -o a file ending in {BUNDLE_SUFFIX}."
        )
    with needs_extra("export", "Exporting"):
        from edgedet.bundle import write_bundle
        from edgedet.export.exporter import export
        from edgedet.export.parity import Tolerance
        from edgedet.export.report import ParityReport

    tolerance = Tolerance(max_map_loss, max_count_bias / 100, min_box_f1)
    bundle = export(
        path, target=target, size=input_size, precision=precision, data=data, tolerance=tolerance
    )
    write_bundle(output, bundle)
    report = ParityReport.from_json(bundle.parity)
    print(*report.lines(bundle.precision, traced=not is_bundle(path)), sep="\n")
    width, height = bundle.settings.size
    print(f"Wrote {output}: {bundle.precision.upper()} for {target} at {width}x{height}.")


def _short_name(model: str) -> str:
    path = Path(model).resolve()
    return path.name if model in shipped_weights() or path.is_dir() else path.stem
