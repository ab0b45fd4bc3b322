"""`edgedet explain`."""

from pathlib import Path
from typing import Optional

import typer

from edgedet.errors import EdgedetError, needs_extra
from edgedet.files import write_atomically
from edgedet.locate import locate

_SUFFIXES = (".jpg", ".jpeg", ".png")


def command(
    model: str = typer.Argument(help="Shipped weights, a run or an Ultralytics .pt."),
    image: Path = typer.Argument(help="A photo."),
    versus: Optional[str] = typer.Option(None, help="A second model, to draw beside the first."),
    output: Path = typer.Option(
        Path(), "--output", "-o", help="A .jpg or .png, or a folder for PHOTO-explained.jpg."
    ),
) -> None:
    """Draw a model's heat map over a photo, and where its deformable convs sample."""
    import cv2

    from edgedet.sources.images import read_image

    photo = read_image(image)
    if output.is_dir() or output.suffix.lower() not in _SUFFIXES:
        output = output / f"{image.stem}-explained.jpg"
    if output.exists() and output.samefile(image):
        raise EdgedetError(f"{output} is the photo itself. Choose another -o.")
    with needs_extra("train", "Explaining"):
        from edgedet.explain.heat import explain
        from edgedet.explain.panels import draw_panels
        from edgedet.models.loading import load_model

    names = [model, versus] if versus else [model]
    found = [(name, explain(load_model(locate(name, trainable=True)), photo)) for name in names]
    write_atomically(
        output, cv2.imencode(output.suffix.lower(), draw_panels(photo, found))[1].tobytes()
    )
    print(f"Wrote {output}.")
