"""Reading an Ultralytics YOLO11n checkpoint without Ultralytics and without running its pickle."""

from __future__ import annotations

import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edgedet import zoo
from edgedet.errors import EdgedetError
from edgedet.files import unreadable
from edgedet.models.layers.conv import ConvNorm
from edgedet.models.network import DetectionNetwork
from edgedet.models.registry import build
from edgedet.models.weights import Model
from edgedet.settings import SIZE_STEP, ModelSettings

_ARCHITECTURE = "yolo11n"
_LICENCE = "AGPL-3.0 (https://ultralytics.com/license)"
_INERT_PACKAGES = ("ultralytics.", "torch.nn.", "pathlib.", "argparse.", "types.", "numpy.")

# Their layers by number, then the names inside a layer.
_LAYERS = {
    0: "backbone.stem",
    **{1 + 2 * stage: f"backbone.downsamples.{stage}" for stage in range(4)},
    **{2 + 2 * stage: f"backbone.stages.{stage}" for stage in range(4)},
    9: "backbone.pooling",
    10: "backbone.attention",
    13: "neck.top_down.1",
    16: "neck.top_down.0",
    17: "neck.downsamples.0",
    19: "neck.bottom_up.0",
    20: "neck.downsamples.1",
    22: "neck.bottom_up.1",
    23: "head",
}
_RENAMES = (
    (r"^head\.cv2\.(\d)\.2\.", r"box_outputs.\1."),
    (r"^head\.cv3\.(\d)\.2\.", r"class_outputs.\1."),
    (r"^head\.cv2\.", "box_towers."),
    (r"^head\.cv3\.", "class_towers."),
    (r"^head\.dfl\.conv\.weight", "bin_distances"),
    (r"\.m\.0\.attn\.", ".attention."),
    (r"\.m\.0\.ffn\.", ".feed_forward."),
    (r"\.pe\.", ".position."),
    (r"\.proj\.", ".project."),
    (r"\.m\.0\.m\.", ".block.blocks."),
    (r"(stages\.[23]|bottom_up\.1)\.m\.0\.cv2\.", r"\1.block.bypass."),
    (r"\.m\.0\.", ".block."),
    (r"\.cv1\.", ".enter."),
    (r"\.cv[23]\.", ".leave."),
    (r"\.bn\.", ".norm."),
)


class _Inert:
    """Stands in for any class that the pickle names: keeps its fields and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


def load_checkpoint(path: Path) -> Model:
    checkpoint = _unpickle(path)
    try:
        return _convert(checkpoint)
    except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise EdgedetError(
            f"{path} is not a YOLO11n detection checkpoint as Ultralytics' training saves it "
            f"({error}). Give such a best.pt or last.pt, or train one of `edgedet models`."
        ) from error


def _unpickle(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch itself does not verify checksums
            if archive.testzip():
                raise zipfile.BadZipFile
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        foreign = sorted(name for name in names if not name.startswith(_INERT_PACKAGES))
        if foreign:
            raise EdgedetError(
                f"{path} asks to run {foreign[0]}, which no Ultralytics checkpoint needs. "
                "Nothing was run. Use a checkpoint from a source that you trust."
            )
        stand_ins: list[Any] = [(type(name.split(".")[-1], (_Inert,), {}), name) for name in names]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        EOFError,
        RuntimeError,
        ValueError,
    ) as error:
        raise EdgedetError(
            f"{path} is empty, damaged or not a PyTorch checkpoint. Copy it again."
        ) from error
    except OSError as error:
        raise unreadable(path, error) from error


def _convert(checkpoint: dict[str, Any]) -> Model:
    theirs = checkpoint.get("ema") or checkpoint["model"]
    if type(theirs).__name__ != "DetectionModel":
        raise ValueError(f"it holds a {type(theirs).__name__}")
    modules = {_our_name(name): module for name, module in _walk(theirs, "")}
    class_names = tuple(str(theirs.names[index]) for index in range(len(theirs.names)))
    options = dict(zoo.description(_ARCHITECTURE)["options"])
    # Some releases leave out this one activation.
    options["activated_pooling"] = _activation(modules, "backbone.pooling.enter") == "SiLU"
    network = build(_ARCHITECTURE, len(class_names), options)

    tensors = {
        _our_name(prefix + name): tensor
        for prefix, module in _walk(theirs, "")
        for name, tensor in {**module._parameters, **module._buffers}.items()
        if tensor is not None
    }
    tensors["bin_distances"] = tensors.get("bin_distances", torch.empty(0)).flatten()
    _check_same_network(network, tensors, modules)
    network.load_state_dict(tensors)
    settings = ModelSettings(
        architecture=_ARCHITECTURE,
        class_names=class_names,
        licence=str(checkpoint.get("license", _LICENCE)),
        size=_trained_size(checkpoint),
        scale=None,
        strides=network.strides,
        box_bins=network.box_bins,
        confidence=0.25,
        nms_overlap=0.7,
        average_boxes=False,
    )
    return Model(network.eval(), options, settings)


def _walk(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from _walk(child, f"{prefix}{name}.")


def _our_name(name: str) -> str:
    name = re.sub(r"^model\.(\d+)", lambda match: _LAYERS.get(int(match[1]), match[0]), name)
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _activation(modules: dict[str, Any], name: str) -> str:
    return type(modules.get(f"{name}.act.")).__name__


def _check_same_network(
    network: DetectionNetwork, tensors: dict[str, Tensor], modules: dict[str, Any]
) -> None:
    """Equal shapes are not enough: another activation would load and give wrong boxes."""
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
        raise ValueError("its layers are those of another family or size")
    for name, layer in network.named_modules():
        if isinstance(layer, ConvNorm):
            if _activation(modules, name) != type(layer.activation).__name__:
                raise ValueError(f"it uses the activation {_activation(modules, name)}")
        elif isinstance(layer, nn.BatchNorm2d) and modules[f"{name}."].eps != layer.eps:
            raise ValueError("its batch norm has another epsilon")
    if not all(getattr(module, "add", True) for name, module in modules.items() if "block" in name):
        raise ValueError("its bottlenecks lack shortcuts")


def _trained_size(checkpoint: dict[str, Any]) -> tuple[int, int]:
    stated = (checkpoint.get("train_args") or {}).get("imgsz", 640)
    side = max(stated) if isinstance(stated, (list, tuple)) else int(stated)
    side += -side % SIZE_STEP
    return side, side
