"""Training hyperparameters. A model's description in the zoo may override any of them."""

from __future__ import annotations

from dataclasses import dataclass

from edgedet import zoo
from edgedet.errors import EdgedetError, choices_hint


@dataclass(frozen=True)
class Recipe:
    batch_size: int = 16
    learning_rate: float = 6e-3
    fine_tuning_rate: float = 0.4
    """The share of the learning rate used when starting from trained weights."""
    weight_decay: float = 0.05
    smallest_zoom: float = 0.6
    largest_zoom: float = 1.5
    colour_change: float = 0.3
    """From 0 to 1. Strong changes help at new sites, but confuse classes that differ by colour."""
    rendered_share: float = 0.0
    """Rendered wheat fields to add, as a share of the training photos."""
    on_grid_share: float = 0.65
    """The part of the run in which new deformable convs keep zero offsets and skip sampling."""
    nms_overlap: float = 0.55


def load_recipe(architecture: str, name: str) -> Recipe:
    recipes = {"default": {}, **zoo.description(architecture).get("recipes", {})}
    if name not in recipes:
        raise EdgedetError(f"{architecture} has no recipe '{name}'. {choices_hint(name, recipes)}")
    return Recipe(**{**recipes["default"], **recipes[name]})
