"""The model that a run starts from: a new one, or trained weights given new classes."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from edgedet import zoo
from edgedet.data.checks import match_classes
from edgedet.data.dataset import Dataset
from edgedet.errors import EdgedetError
from edgedet.locate import locate
from edgedet.models.loading import load_model
from edgedet.models.network import DetectionNetwork
from edgedet.models.pretrained import backbones
from edgedet.models.registry import build
from edgedet.models.tpu_variant import tpu_weights
from edgedet.models.weights import Model
from edgedet.settings import ModelSettings, check_size
from edgedet.train.recipe import Recipe
from edgedet.train.request import Request
from edgedet.train.scale import Geometry, choose_geometry

log = logging.getLogger(__name__)

_NEW_WEIGHTS_LICENCE = "Apache-2.0"
# Version 0.1 did not record a run's options. These have changed since.
_UNRECORDED_OPTIONS = {
    name: {
        "stem_width": 32,
        "widths": [64, 96, 96],
        "hidden_widths": [64, 96, 96],
        "head_width": 48,
        "levels": 1,
    }
    for name in ("edgedet-n", "edgedet-n.wheat")
}


@dataclass(frozen=True)
class Start:
    model: Model
    recipe: Recipe
    geometry: Geometry
    dataset: Dataset
    """With a validation split, and without the sites left out."""


def prepare(request: Request, dataset: Dataset, record: Mapping[str, Any] | None = None) -> Start:
    """With the `record` of a run to resume, its network stays though the zoo's has changed."""
    name = request.model
    parent = None if name in zoo.architectures() else load_model(locate(name, trainable=True))
    architecture = parent.settings.architecture if parent else name
    if request.for_tpu:
        architecture = _tpu_variant(architecture)
    description = zoo.description(architecture)
    options = parent.options if parent else description["options"]
    if record and record.get("model") == name and record.get("architecture") == architecture:
        options = record.get("options") or _UNRECORDED_OPTIONS.get(name, options)
    options, recipe = request.resolve(architecture, options)
    if request.for_tpu:
        options["for_tpu"] = True
    dataset = _split(dataset, request, recipe)

    usual_size = parent.settings.size if parent else (description["size"],) * 2
    if recipe.size:
        size = request.size or (recipe.size, recipe.size)
        check_size(size)
        geometry = Geometry(size, None, max(size))
    else:
        size = request.size or usual_size
        geometry = choose_geometry(dataset.train, size, may_grow=request.size is None)

    network = _build(architecture, len(dataset.class_names), options)
    settings = ModelSettings(
        architecture=architecture,
        class_names=dataset.class_names,
        licence=parent.settings.licence if parent else _NEW_WEIGHTS_LICENCE,
        size=geometry.size,
        scale=geometry.scale,
        strides=network.strides,
        box_bins=network.box_bins,
        confidence=0.25,  # until validation finds the best one
        nms_overlap=recipe.nms_overlap,
        average_boxes=not recipe.size,  # the papers score plain NMS
    )
    model = Model(network, options, settings)
    if parent:
        _inherit(model, parent, request.for_tpu)
        rate = recipe.learning_rate * recipe.fine_tuning_rate
        recipe = replace(recipe, learning_rate=rate, easing_epochs=0)
    else:
        for backbone in backbones(network):
            backbone.download()
    return Start(model, recipe, geometry, dataset)


def _split(dataset: Dataset, request: Request, recipe: Recipe) -> Dataset:
    dataset = dataset.without_sites(request.leave_out).with_validation(recipe.validation_share)
    for split, photos in (("training", dataset.train), ("validation", dataset.validation)):
        if not any(len(photo.xyxy) for photo in photos):
            raise EdgedetError(
                f"{dataset.path} has no boxes in its {split} split. Label some photos there."
            )
    return dataset


def _build(architecture: str, classes: int, options: dict[str, Any]) -> DetectionNetwork:
    try:
        network = build(architecture, classes, options)
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, 64, 64))
    except (IndexError, TypeError, ValueError, RuntimeError, ZeroDivisionError) as error:
        raise EdgedetError(
            f"{architecture} cannot be built with {options}: {error} Change what --set gives."
        ) from error
    return network


def _tpu_variant(architecture: str) -> str:
    variant = zoo.description(architecture).get("tpu_variant")
    if not variant:
        raise EdgedetError(f"{architecture} exports for Coral as it is. Leave out --for-tpu.")
    return variant


@torch.no_grad()
def _inherit(model: Model, parent: Model, for_tpu: bool) -> None:
    """Copy every layer that fits, and the outputs of the classes that the parent knows."""
    names = model.settings.class_names
    rows = match_classes(names, parent.settings.class_names)
    if -1 in rows:
        new = ", ".join(name for name, row in zip(names, rows) if row < 0)
        log.info("These classes are new to the model, and start afresh: %s.", new)
    trained = tpu_weights(parent.network) if for_tpu else parent.network.state_dict()
    for name, tensor in model.network.state_dict().items():
        source = trained.get(name)
        if source is None:
            continue
        if not name.startswith("class_outputs."):
            _copy_leading(source, tensor)
            continue
        for row, source_row in enumerate(rows):
            if source_row >= 0:
                _copy_leading(source[source_row], tensor[row])


def _copy_leading(source: torch.Tensor, tensor: torch.Tensor) -> None:
    """A narrower layer keeps the first channels, which recover sooner than new ones learn."""
    part = source[tuple(map(slice, tensor.shape))] if source.ndim == tensor.ndim else source
    if part.shape == tensor.shape:
        tensor.copy_(part)
