"""The model that a run starts from: a new one, or trained weights given new classes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from edgedet import zoo
from edgedet.data.dataset import Dataset
from edgedet.errors import EdgedetError
from edgedet.locate import locate
from edgedet.models.loading import load_model
from edgedet.models.registry import build
from edgedet.models.tpu_variant import tpu_weights
from edgedet.models.weights import Model
from edgedet.settings import ModelSettings
from edgedet.train.recipe import Recipe, load_recipe
from edgedet.train.scale import Geometry, choose_geometry

_NEW_WEIGHTS_LICENCE = "Apache-2.0"


@dataclass(frozen=True)
class Start:
    model: Model
    recipe: Recipe
    geometry: Geometry


def prepare(
    name: str, dataset: Dataset, size: tuple[int, int] | None, recipe_name: str, for_tpu: bool
) -> Start:
    parent = None if name in zoo.architectures() else load_model(locate(name, trainable=True))
    architecture = parent.settings.architecture if parent else name
    if for_tpu:
        architecture = _tpu_variant(architecture)
    description = zoo.description(architecture)
    recipe = load_recipe(architecture, recipe_name)
    usual_size = parent.settings.size if parent else (description["size"],) * 2
    geometry = choose_geometry(dataset.train, size or usual_size, may_grow=size is None)

    options = parent.options if parent else description["options"]
    if for_tpu:
        options = {**options, "for_tpu": True}
    network = build(architecture, len(dataset.class_names), options)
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
        average_boxes=True,
    )
    model = Model(network, options, settings)
    if parent:
        _inherit(model, parent, for_tpu)
        recipe = replace(recipe, learning_rate=recipe.learning_rate * recipe.fine_tuning_rate)
    return Start(model, recipe, geometry)


def _tpu_variant(architecture: str) -> str:
    variant = zoo.description(architecture).get("tpu_variant")
    if not variant:
        raise EdgedetError(f"{architecture} exports for Coral as it is. Leave out --for-tpu.")
    return variant


@torch.no_grad()
def _inherit(model: Model, parent: Model, for_tpu: bool) -> None:
    """Copy every layer that fits, and the outputs of the classes that keep their names."""
    known = {name.casefold(): row for row, name in enumerate(parent.settings.class_names)}
    rows = [known.get(name.casefold()) for name in model.settings.class_names]
    trained = tpu_weights(parent.network) if for_tpu else parent.network.state_dict()
    for name, tensor in model.network.state_dict().items():
        source = trained[name]
        if not name.startswith("class_outputs."):
            if source.shape == tensor.shape:
                tensor.copy_(source)
        elif source.shape[1:] == tensor.shape[1:]:
            for row, source_row in enumerate(rows):
                if source_row is not None:
                    tensor[row] = source[source_row]
