"""`edgedet render`."""

from pathlib import Path

import typer

from edgedet.errors import EdgedetError


def command(
    output: Path = typer.Option(..., "--output", "-o", help="A new folder."),
    count: int = typer.Option(24, min=1, help="How many scenes."),
) -> None:
    """Render wheat-like fields with known boxes, as a YOLO folder to try things on."""
    from edgedet.data.rendered import write_fields

    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise EdgedetError(f"{output} is already in use. Give -o a new or empty folder.")
    write_fields(output, range(count))
    print(f"Wrote {count} rendered scenes, not photos, to {output}.")
