"""Reading a YOLO11 or YOLO12 checkpoint without Ultralytics and without running its pickle."""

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
from edgedet.models.layers.attention import SelfAttention
from edgedet.models.layers.conv import ConvNorm
from edgedet.models.network import DetectionNetwork
from edgedet.models.registry import build
from edgedet.models.weights import Model
from edgedet.settings import SIZE_STEP, ULTRALYTICS_LICENCE, ModelSettings

_INERT_PACKAGES = ("ultralytics.", "torch.nn.", "pathlib.", "argparse.", "types.", "numpy.")

_MOST_BYTES = 2**30

_SIZES = {16: "n", 32: "s", 64: "m"}
"""By the first conv's width."""

# Their layers by number, then the names inside a layer.
_BACKBONE = {
    0: "backbone.stem",
    **{1 + 2 * stage: f"backbone.downsamples.{stage}" for stage in range(4)},
    **{2 + 2 * stage: f"backbone.stages.{stage}" for stage in range(4)},
}
_NECK = {
    2: "neck.top_down.1",
    5: "neck.top_down.0",
    6: "neck.downsamples.0",
    8: "neck.bottom_up.0",
    9: "neck.downsamples.1",
    11: "neck.bottom_up.1",
    12: "head",
}
_LAYERS = {
    "yolo11": {
        **_BACKBONE,
        9: "backbone.pooling",
        10: "backbone.attention",
        **{11 + offset: name for offset, name in _NECK.items()},
    },
    "yolo12": {**_BACKBONE, **{9 + offset: name for offset, name in _NECK.items()}},
}
_CHILDREN = {
    "attn": "attention",
    "bn": "norm",
    "cv1": "enter",
    "cv2": "leave",
    "ffn": "feed_forward",
    "m": "blocks",
    "mlp": "feed_forward",
    "pe": "position",
    "proj": "project",
}
_CHILDREN_BY_CLASS = {
    "C3k": {"cv2": "bypass", "cv3": "leave"},
    "C3k2": {"m": "block"},
    "Detect": {"cv2": "box_towers", "cv3": "class_towers"},
}
_RENAMES = (
    (r"^head\.(box|class)_towers\.(\d)\.2\.", r"\1_outputs.\2."),
    (r"^head\.dfl\.conv\.weight", "bin_distances"),
    (r"^head\.", ""),
    (r"^backbone\.attention\.blocks\.0\.", "backbone.attention."),
    (r"\.block\.0\.", ".block."),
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
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise EdgedetError(
            f"{path} is not a YOLO11 or YOLO12 detector of size n, s or m, as Ultralytics' "
            f"training saves it ({error}). Export any other detector to ONNX, and give that."
        ) from error


def _unpickle(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch itself does not verify checksums
            if sum(entry.file_size for entry in archive.infolist()) > _MOST_BYTES:
                raise EdgedetError(
                    f"{path} unpacks to over 1 GiB, which no YOLO checkpoint does. Copy it again."
                )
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
    architecture = _recognise(theirs)
    modules, tensors = _under_our_names(theirs, _LAYERS[architecture[:-1]])
    class_names = tuple(str(theirs.names[index]) for index in range(len(theirs.names)))
    options = dict(zoo.description(architecture)["options"])
    if "backbone.pooling." in modules:  # some releases leave out this one activation
        options["activated_pooling"] = _activation(modules, "backbone.pooling.enter") == "SiLU"
    network = build(architecture, len(class_names), options)
    _check_same_network(network, tensors, modules)
    network.load_state_dict(tensors)
    settings = ModelSettings(
        architecture=architecture,
        class_names=class_names,
        licence=str(checkpoint.get("license", ULTRALYTICS_LICENCE)),
        size=_trained_size(checkpoint),
        scale=None,
        strides=network.strides,
        box_bins=network.box_bins,
        confidence=0.25,
        nms_overlap=0.7,
        average_boxes=False,
    )
    return Model(network.eval(), options, settings)


def _recognise(theirs: Any) -> str:
    modules = dict(_walk(theirs, ""))
    kinds = {type(module).__name__ for module in modules.values()}
    if any(name.endswith(".qk.") for name in modules):
        raise ValueError("it is YOLO12-Turbo, which is another network")
    stem_width = len(modules["model.0.conv."]._parameters["weight"])
    if stem_width not in _SIZES or kinds.isdisjoint({"A2C2f", "C2PSA"}):
        raise ValueError("its layers are those of another family or size")
    return ("yolo12" if "A2C2f" in kinds else "yolo11") + _SIZES[stem_width]


def _under_our_names(
    theirs: Any, layers: dict[int, str]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    def ours(name: str) -> str:
        name = re.sub(r"^model\.(\d+)", lambda match: layers.get(int(match[1]), match[0]), name)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        return name

    tensors = {
        ours(prefix + name): tensor
        for prefix, module in _walk(theirs, "")
        for name, tensor in {**module._parameters, **module._buffers}.items()
        if tensor is not None
    }
    tensors["bin_distances"] = tensors.get("bin_distances", torch.empty(0)).flatten()
    # Released YOLO12 weights have a bias on each position conv, which its norm can absorb.
    for name in [name for name in tensors if name.endswith(".position.conv.bias")]:
        mean = name.replace("conv.bias", "norm.running_mean")
        tensors[mean] = tensors[mean].float() - tensors.pop(name).float()
    return {ours(name): module for name, module in _walk(theirs, "")}, tensors


def _walk(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield prefix, module
    names = _CHILDREN | _CHILDREN_BY_CLASS.get(type(module).__name__, {})
    for name, child in module._modules.items():
        if child is not None:
            yield from _walk(child, f"{prefix}{names.get(name, name)}.")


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
        elif isinstance(layer, SelfAttention):
            if getattr(modules[f"{name}."], "area", 1) != layer.areas:
                raise ValueError("its attention has other areas")
        elif isinstance(layer, nn.BatchNorm2d) and modules[f"{name}."].eps != layer.eps:
            raise ValueError("its batch norm has another epsilon")
    if not all(getattr(module, "add", True) for name, module in modules.items() if "block" in name):
        raise ValueError("its bottlenecks lack shortcuts")


def _trained_size(checkpoint: dict[str, Any]) -> tuple[int, int]:
    stated = (checkpoint.get("train_args") or {}).get("imgsz", 640)
    side = max(stated) if isinstance(stated, (list, tuple)) else int(stated)
    side += -side % SIZE_STEP
    return side, side
