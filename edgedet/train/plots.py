"""A run's curves and confusion matrix."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from edgedet.figures import render
from edgedet.files import write_atomically
from edgedet.tables import as_csv
from edgedet.train.loss import PARTS
from edgedet.train.run import Position

_PANELS = {
    "Training loss": PARTS,
    "Validation": ("map50", "map50_95", "precision", "recall"),
    "Count error a photo": ("count_mae",),
}
_MOST_NUMBERED_CLASSES = 25


def write_plots(folder: Path, position: Position, class_names: Sequence[str]) -> None:
    names = [*class_names, "background"]
    rows = ([name, *counts] for name, counts in zip(names, position.confusion))
    write_atomically(folder / "confusion.csv", as_csv(["labelled as", *names], rows).encode())
    write_atomically(folder / "confusion.png", render(_confusion(position.confusion, names), "png"))
    write_atomically(folder / "curves.png", render(_curves(position.history), "png"))


def _curves(history: list[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    for axes, (title, keys) in zip(figure.subplots(1, len(_PANELS)), _PANELS.items()):
        for key in keys:
            axes.plot(
                [row["epoch"] for row in history], [row[key] for row in history], ".-", label=key
            )
        axes.set(title=title, xlabel="Epoch", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def _confusion(counts: list[list[int]], names: list[str]) -> Figure:
    """Shaded by each row's shares, so that a rare class shows as clearly as a common one."""
    side = min(3.5 + 0.4 * len(names), 24)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    shares = np.array(counts) / np.maximum(np.sum(counts, 1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    shown = [name[:30] for name in names]
    axes.set_xticks(range(len(names)), shown, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), shown, parse_math=False)
    axes.set(xlabel="Detected as", ylabel="Labelled as")
    if len(names) <= _MOST_NUMBERED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row][column]), ha="center", va="center", color=colour)
    return figure
