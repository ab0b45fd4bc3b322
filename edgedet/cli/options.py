"""Options that several commands share."""

from typing import List, Optional

import typer

DEVICE = typer.Option(
    None, help="cpu; cuda, dla0 or dla1; tpu, usb:N or pci:N. Default: what the bundle is for."
)
TILE = typer.Option(None, "--tile/--no-tile", help="Default: tile images too large to shrink.")


def comma_list(text: Optional[str]) -> List[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]
