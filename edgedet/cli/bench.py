"""`edgedet bench`."""

from pathlib import Path
from typing import List, Optional

import typer

from edgedet.cli.options import DEVICE
from edgedet.cli.printing import print_json, print_table
from edgedet.errors import EdgedetError
from edgedet.locate import BUNDLE_SUFFIX


def command(
    models: Optional[List[str]] = typer.Argument(None, help="Default: the bundles in this folder."),
    data: Optional[Path] = typer.Option(
        None, help="Photos to time on; labels add accuracy. Default: rendered 1024 px scenes."
    ),
    seconds: float = typer.Option(3, min=0, help="Timed seconds for each model."),
    threads: Optional[int] = typer.Option(None, help="CPU threads. Default: one for each core."),
    device: Optional[str] = DEVICE,
    as_json: bool = typer.Option(False, "--json", help="Print JSON."),
) -> None:
    """Measure latency by stage and FPS, from a decoded frame to boxes."""
    from edgedet.bench.rows import benchmark

    names = models or sorted(str(path) for path in Path().glob(f"[!.]*{BUNDLE_SUFFIX}"))
    if not names:
        raise EdgedetError(
            f"There is no {BUNDLE_SUFFIX} bundle in {Path.cwd()}. Run `edgedet export`, "
            "or name a model such as edgedet-n.wheat."
        )
    rows = benchmark(names, data, seconds, threads, device)
    if as_json:
        print_json(rows)
        return
    labels = dict.fromkeys(("model", "backend", "device", "precision", "size"), "")
    times = dict.fromkeys(("latency_ms", "prepare_ms", "network_ms", "decode_ms"), ".2f")
    accuracy = dict.fromkeys(("map50", "map50_95") if rows[0]["map50"] is not None else (), ".3f")
    print_table(rows, {**labels, "fps": ".1f", **times, **accuracy})
