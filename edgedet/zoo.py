"""The zoo's folders: each model's description, recipes and shipped weights."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edgedet.errors import check_choice

_PACKAGE = Path(__file__).parent
# A wheel carries the checkout's models/, export/ and plugins/ folders inside the package.
DATA_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent
_MODELS = DATA_ROOT / "models"


def default_model(target: str | None) -> str:
    return "lsm-yolo-tpu.wheat" if target == "coral" else "lsm-yolo.wheat"


def architectures() -> list[str]:
    return sorted(path.parent.name for path in _MODELS.glob("*/model.yaml"))


def description(architecture: str) -> dict[str, Any]:
    """One that names a `base` takes that model's options, with its own on top."""
    check_choice("model called", architecture, architectures())
    own = _read(_MODELS / architecture / "model.yaml")
    if "base" not in own:
        return own
    base = description(own["base"])
    options = {**base["options"], **own["options"]}
    return {"family": base["family"], "size": base["size"], **own, "options": options}


def recipes() -> dict[str, dict[str, Any]]:
    return _read(_MODELS / "recipes.yaml")


def _read(path: Path) -> dict[str, Any]:
    import yaml  # not needed for detecting, where start-up time counts

    return yaml.safe_load(path.read_text(encoding="utf-8"))


def shipped_weights() -> dict[str, Path]:
    """Weights by name, such as 'lsm-yolo.wheat'. Each has its CPU bundle beside it."""
    return {
        f"{path.parent.name}.{path.stem}": path for path in sorted(_MODELS.glob("*/*.safetensors"))
    }
