"""What a detector returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Sequence

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays with a row for each object, most confident first."""

    xyxy: np.ndarray
    """Left, top, right and bottom, in pixels of the upright frame."""
    confidence: np.ndarray
    class_id: np.ndarray
    class_names: tuple[str, ...]
    """The model's classes, which `class_id` indexes."""
    backend: str = ""
    tiles: int = 1
    capped: bool = False
    """True when `max_detections` left objects out."""
    tracker_id: np.ndarray | None = None
    """With tracking, a number that each object keeps from frame to frame."""

    def __post_init__(self) -> None:
        count = len(self.confidence)
        if self.xyxy.shape != (count, 4) or self.class_id.shape != (count,):
            raise ValueError(
                f"Expected {count} boxes and class ids, "
                f"received shapes {self.xyxy.shape} and {self.class_id.shape}."
            )

    @property
    def class_name(self) -> np.ndarray:
        return np.array(self.class_names)[self.class_id]

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, rows: np.ndarray | slice | int) -> Detections:
        """Select rows, as in `found[found.confidence > 0.5]`."""
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self,
            xyxy=self.xyxy[chosen],
            confidence=self.confidence[chosen],
            class_id=self.class_id[chosen],
            tracker_id=None if self.tracker_id is None else self.tracker_id[chosen],
        )

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for its annotators, zones and trackers."""
        from edgedet.runtime.supervision import to_supervision

        return to_supervision(self)

    @staticmethod
    def from_supervision(found: Any, class_names: Sequence[str] | None = None) -> Detections:
        """Keeps the rows' order. Without `class_names`, it takes the names that the rows carry."""
        from edgedet.runtime.supervision import from_supervision

        return from_supervision(found, class_names)
