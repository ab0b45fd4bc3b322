"""`edgedet parity`."""

from dataclasses import asdict
from pathlib import Path
from typing import Optional

import typer

from edgedet import jetson
from edgedet.cli.printing import print_json, print_table
from edgedet.errors import needs_extra
from edgedet.locate import is_bundle, locate
from edgedet.settings import parse_size

_NAMED = 3


def command(
    model: str = typer.Argument(help="As for export."),
    target: Optional[str] = typer.Option(None, help="Default: a bundle's own, this Jetson or cpu."),
    size: Optional[str] = typer.Option(None, help="Input size, such as 640 or 640x384."),
    precision: Optional[str] = typer.Option(None, help="Default: a bundle's own, or the target's."),
    data: Optional[Path] = typer.Option(None, help="Photos or a video to calibrate and check on."),
    as_json: bool = typer.Option(False, "--json", help="Print JSON."),
) -> None:
    """Show, layer by layer, where an export's error enters."""
    from edgedet.bundle import read_bundle

    with needs_extra("export", "Following the error"):
        from edgedet.export.exporter import open_gate
        from edgedet.export.layer_errors import layer_errors
        from edgedet.export.parity import Tolerance

    path = locate(model)
    bundle = read_bundle(path) if is_bundle(path) else None
    target = target or jetson.default_target(bundle.target if bundle else "cpu")
    if bundle and bundle.target == target:
        precision = precision or bundle.precision
    gate, precision = open_gate(
        path, target, parse_size(size) if size else None, precision, data, Tolerance()
    )
    precision = "int8" if precision == "fastest" else precision
    errors = layer_errors(gate, precision)
    if as_json:
        print_json([asdict(each) for each in errors])
        return
    print_table([asdict(each) for each in errors], {"layer": "", "error": ".2%", "added": "+.2%"})
    overflowing = [each.layer for each in errors if each.error is None]
    worst = sorted(errors, key=lambda each: -(each.added or 0))[:_NAMED]
    if overflowing:
        print(f"In {precision.upper()} for {target}, values first overflow in {overflowing[0]}.")
    else:
        names = ", ".join(f"{each.layer} ({each.added:+.1%})" for each in worst)
        print(f"In {precision.upper()} for {target}, most error enters at {names}.")
