"""Matplotlib figures as files."""

from __future__ import annotations

import io
import warnings

from matplotlib.figure import Figure


def render(figure: Figure, kind: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # users' names are in any script
        figure.savefig(content, format=kind)
    return content.getvalue()
