"""Training hyperparameters. Recipes, a model's description and `--set` override them in turn."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from edgedet import zoo
from edgedet.errors import EdgedetError, check_choice

_CHOICES = {
    "best_by": ("map50_95", "map50"),
    "class_loss": ("quality", "focal"),
    "colour": ("field", "jitter"),
    "flips": ("all", "both", "mirror"),
    "iou_loss": ("giou", "ciou", "wise"),
    "optimizer": ("muon", "sgd", "adamw"),
    "precision": ("auto", "fp32", "bf16", "fp16"),
}
_POSITIVE = {"batch_size", "crops_per_pass", "smallest_zoom", "largest_zoom", "mixup_alpha"}
_SHARES = {"validation_share", "teacher_share", "nms_overlap", "perspective", "mosaic", "mixup"}
_MOST_EASING_STEPS = 3000
_FIRST_DISTORTION = 0.2


@dataclass(frozen=True)
class Recipe:
    size: int = 0
    """Fit whole photos to this size. With 0, learn on crops at a scale that suits the boxes."""
    epochs: int = 0
    """The budget when none is given."""
    batch_size: int = 16
    """Crops for each step, over all processes."""
    crops_per_pass: int = 16
    """The most that a device takes at once. A larger batch adds up several passes' gradients."""
    precision: str = "auto"

    validation_share: float = 0.15
    validate_every: int = 0
    """In epochs. With 0, ten times in a run, if that takes under 3% of the time."""
    patience: int = 0
    """Stop after this many epochs without a better score. With 0, never."""
    best_by: str = "map50_95"
    nms_overlap: float = 0.55

    optimizer: str = "muon"
    learning_rate: float = 6e-3
    fine_tuning_rate: float = 0.4
    """The share of the learning rate used when starting from trained weights."""
    backbone_rate: float = 0.04
    """The share of the learning rate used for a pretrained backbone."""
    weight_decay: float = 0.05
    restart_epochs: int = 0
    """The length of each cosine cycle of the learning rate. With 0, it falls once, in a line."""
    easing_epochs: int = 24
    """For this long at most, a new network's zoom, stretch and momentum grow and its rate falls."""
    on_grid_share: float = 0.65
    """The part of the run in which new deformable convs keep zero offsets and skip sampling."""

    smallest_zoom: float = 0.6
    largest_zoom: float = 1.5
    stretch: float = 0.12
    flips: str = "all"
    """`mirror` swaps left and right, `both` also top and bottom, and `all` transposes too."""
    rotation: float = 0.0
    """The largest, in degrees."""
    perspective: float = 0.0
    """How far a corner may move, as a share of half the side."""
    mosaic: float = 0.0
    """The chance that a crop is made of four photos."""
    mixup: float = 0.0
    """The chance that two crops are blended, in shares drawn from Beta(alpha, alpha)."""
    mixup_alpha: float = 32.0
    colour: str = "field"
    """`jitter` is the wheat paper's brightness, contrast, hue and noise."""
    colour_change: float = 0.3
    """From 0 to 1. Strong changes help at new sites, but confuse classes that differ by colour."""
    rendered_share: float = 0.0
    """Rendered wheat fields to add, as a share of the training photos."""

    class_loss: str = "quality"
    """`quality` teaches each box's IoU as its confidence; `focal` teaches 1, with focal loss."""
    class_weight: float = 1.0
    iou_loss: str = "giou"
    iou_weight: float = 3.0
    side_weight: float = 0.5
    """Of the distribution focal loss or, for a network without bins, the L1 loss."""
    smooth_l1_weight: float = 0.0
    auxiliary_weight: float = 0.0
    """Of the same loss on outputs taken straight from the neck, in training only."""
    teacher_share: float = 0.5
    """The share of the loss that comes from a teacher, if there is a teacher."""

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _CHOICES:
                check_choice(name, value, _CHOICES[name])
                continue
            limit = 1 if name in _SHARES else math.inf
            if not (math.isfinite(value) and 0 <= value <= limit) or (
                name in _POSITIVE and not value
            ):
                wanted = "from 0 to 1" if name in _SHARES else "above 0"
                raise EdgedetError(f"{name} cannot be {value}. Give a number {wanted}.")
        if self.smallest_zoom > self.largest_zoom:
            raise EdgedetError("smallest_zoom is above largest_zoom. Swap them.")

    def maturity(self, step: int, epochs: float) -> float:
        """How far a run has been eased in, from 0 to 1."""
        if not self.easing_epochs:
            return 1
        return min(1, max(epochs / self.easing_epochs, step / _MOST_EASING_STEPS))

    def eased(self, step: int, epochs: float) -> Recipe:
        """With that step's zoom and stretch. Early on they slow learning, and prevent nothing."""
        share = 1 - (1 - _FIRST_DISTORTION) * (1 - self.maturity(step, epochs))
        mildest = min(max(1, self.smallest_zoom), self.largest_zoom) ** (1 - share)
        return replace(
            self,
            smallest_zoom=mildest * self.smallest_zoom**share,
            largest_zoom=mildest * self.largest_zoom**share,
            stretch=share * self.stretch,
        )


def load_recipe(name: str, changes: Mapping[str, Any]) -> Recipe:
    recipes = zoo.recipes()
    check_choice("recipe", name, recipes)
    return Recipe(**{**recipes[name], **changes})
