"""`edgedet eval`."""

import logging
from pathlib import Path
from typing import Optional

import typer

from edgedet.cli.options import DEVICE, TILE
from edgedet.cli.printing import print_json, print_table

log = logging.getLogger(__name__)


def command(
    model: str = typer.Argument(help="Shipped weights, a bundle, a run or an Ultralytics .pt."),
    data: Path = typer.Option(help="Labelled photos. Its validation split is used, if it has one."),
    confidence: Optional[float] = typer.Option(
        None, min=0, max=1, help="The threshold for counts. Default: the model's own."
    ),
    tile: Optional[bool] = TILE,
    device: Optional[str] = DEVICE,
    as_json: bool = typer.Option(False, "--json", help="Print JSON."),
) -> None:
    """Score a model's boxes and counts against labels."""
    from edgedet.data.formats import read_dataset
    from edgedet.metrics.evaluate import evaluate

    dataset = read_dataset(data)
    log.info("%s", dataset.summary())
    scores = evaluate(model, dataset, confidence=confidence, tile=tile, device=device)
    if as_json:
        print_json(scores)
        return
    shares = dict.fromkeys(("map50", "map50_95", "sods", "precision", "recall"), ".3f")
    counts = {"count_mae": ".2f", "count_bias": "+.1%"}
    print_table([scores], {"images": ",", "objects": ",", **shares, **counts})
    if len(scores["per_class"]) > 1:
        rows = [{"class": name, **row} for name, row in scores["per_class"].items()]
        print_table(rows, {"class": "", "ap50": ".3f", "ap50_95": ".3f"})
