"""What travels with a model's weights, so that every stage treats it alike."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Mapping

from edgedet.errors import EdgedetError

SIZE_STEP = 32
LARGEST_SIZE = 4096
_LEAST_SCALE, _MOST_SCALE = 1e-4, 64
ULTRALYTICS_LICENCE = "AGPL-3.0 (https://ultralytics.com/license)"


@dataclass(frozen=True)
class ModelSettings:
    architecture: str
    class_names: tuple[str, ...]
    licence: str
    size: tuple[int, int]
    """Network input, width first."""
    scale: float | None
    """Network pixels per photo pixel in training; unknown for an imported model."""
    strides: tuple[int, ...]
    box_bins: int
    """Terms for each side of a box: 1 is a distance, more are logits over distances."""
    confidence: float
    nms_overlap: float
    average_boxes: bool
    stretch: bool = False
    """Fill the input whatever the frame's shape, as RT-DETR expects."""

    @property
    def has_grid(self) -> bool:
        """False for an import whose finished boxes come as one row of cells."""
        return self.strides != (1,)

    def __post_init__(self) -> None:
        check_size(self.size)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> ModelSettings:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }
        try:
            settings = cls(**values)
        except EdgedetError as error:  # its remedy is for a size that the user gave
            raise ValueError("its size cannot be right") from error
        checks = {
            "size": len(settings.size) == 2 and _all_are(int, settings.size),
            "class_names": _all_are(str, settings.class_names),
            "strides": _all_are(int, settings.strides) and min(settings.strides) > 0,
            "box_bins": _all_are(int, (settings.box_bins,)) and settings.box_bins > 0,
            "scale": settings.scale is None or _LEAST_SCALE <= settings.scale <= _MOST_SCALE,
            "confidence": 0 <= settings.confidence <= 1,
            "nms_overlap": 0 <= settings.nms_overlap <= 1,
            "architecture": _all_are(str, (settings.architecture, settings.licence)),
        }
        for name, is_sound in checks.items():
            if not is_sound:
                raise ValueError(f"its {name} cannot be right")
        return settings


def _all_are(kind: type, values: object) -> bool:
    return isinstance(values, tuple) and {type(value) for value in values} == {kind}


def check_size(size: tuple[int, int]) -> None:
    if any(side % SIZE_STEP or not 2 * SIZE_STEP <= side <= LARGEST_SIZE for side in size):
        raise EdgedetError(
            f"The input size {size[0]}x{size[1]} cannot be used. Give sides that are multiples of "
            f"{SIZE_STEP} from {2 * SIZE_STEP} to {LARGEST_SIZE}, such as 512 or 640x384."
        )


def parse_size(text: str) -> tuple[int, int]:
    """Read '640' or '640x384', width first."""
    match = re.fullmatch(r"(\d+)(?:[xX](\d+))?", text.strip())
    if not match:
        raise EdgedetError(f"'{text}' is not a size. Give one such as 512 or 640x384.")
    size = int(match[1]), int(match[2] or match[1])
    check_size(size)
    return size
