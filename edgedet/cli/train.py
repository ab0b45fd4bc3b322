"""`edgedet train`."""

from pathlib import Path
from typing import Optional

import typer

from edgedet.errors import needs_extra
from edgedet.settings import parse_size


def command(
    model: str = typer.Argument(
        help="A network to train from scratch (edgedet-n), or weights to fine-tune: shipped ones "
        "(edgedet-n.wheat), a run or an Ultralytics .pt."
    ),
    data: Path = typer.Option(help="Labelled photos: a GWHD or YOLO folder."),
    output: Path = typer.Option(..., "--output", "-o", help="The run's folder."),
    time: Optional[str] = typer.Option(None, help="How long, such as 90s or 2h. Default: 30m."),
    epochs: Optional[int] = typer.Option(None, help="Passes over the photos, instead of --time."),
    size: Optional[str] = typer.Option(None, help="Input size, such as 512 or 640x384."),
    recipe: str = typer.Option("default", help="Hyperparameters, by name."),
    device: Optional[str] = typer.Option(None, help="cpu, cuda or cuda:N. Default: the fastest."),
    seed: int = typer.Option(0, min=0, help="Seeds the new weights and the crops."),
    for_tpu: bool = typer.Option(
        False, "--for-tpu", help="Convert an lsm-yolo to lsm-yolo-tpu, which a Coral can run."
    ),
) -> None:
    """Train or fine-tune a model. Repeat the command to resume it."""
    with needs_extra("train", "Training"):
        from edgedet.train.budget import Budget

        budget, input_size = Budget.parse(time, epochs), parse_size(size) if size else None
        from edgedet.train.trainer import train

    best = train(
        model,
        data,
        output,
        budget=budget,
        size=input_size,
        recipe=recipe,
        device=device,
        seed=seed,
        for_tpu=for_tpu,
    )
    print(
        f"Saved {output}: AP50 {best['map50']:.3f}, AP50-95 {best['map50_95']:.3f}, "
        f"count error {best['count_mae']:.2f} a photo at confidence {best['confidence']:.2f}."
    )
