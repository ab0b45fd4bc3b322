"""The class that onboard code embeds."""

from __future__ import annotations

import os
import weakref
from collections import deque
from dataclasses import replace
from typing import Callable, Iterable, Iterator, Sequence

import numpy as np

from edgedet.bundle import Bundle, read_bundle
from edgedet.errors import EdgedetError, choices_hint, needs_extra
from edgedet.locate import ONNX_SUFFIX, is_bundle, locate
from edgedet.runtime.backends import Backend, open_backend
from edgedet.runtime.detections import Detections
from edgedet.runtime.lane import StageSeconds
from edgedet.runtime.pipeline import Pipeline
from edgedet.runtime.tiling import scale_for
from edgedet.sources.images import Frame, as_bgr


class Detector:
    """Finds objects in frames. Threads may share one.

    >>> with Detector("edgedet-n.wheat") as detector:
    ...     len(detector(np.zeros((480, 640, 3), np.uint8)))
    0

    Args:
        model: A bundle or shipped weights. With extras, a run or an Ultralytics `.pt` or `.onnx`.
        confidence: The least confidence to report. Default: the model's own.
        classes: The names of the classes to report. Default: all.
        tile: Whether to cut frames into tiles. Default: those too large to shrink.
        object_size: The objects' typical side in frame pixels, if frames show them larger or
            smaller than the training photos did. Frames are tiled or shrunk to suit.
        ground_resolution: Metres a frame pixel. With it, `object_size` is in metres.
        device: "cpu"; for a Jetson "cuda", "dla0" or "dla1"; for Coral "tpu" (all of them) or
            some, as in "usb:0,pci:0". Default: the bundle's accelerator, except at a desk.
        threads: CPU threads for the network. Default: one for each core.
        max_detections: A cap for each frame, flagged in `Detections.capped`. Default: none.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        confidence: float | None = None,
        classes: Iterable[str] | None = None,
        tile: bool | None = None,
        object_size: float | None = None,
        ground_resolution: float | None = None,
        device: str | None = None,
        threads: int | None = None,
        max_detections: int | None = None,
    ) -> None:
        if confidence is not None and not 0 <= confidence <= 1:
            raise EdgedetError(f"The confidence is {confidence}. Give one from 0 to 1.")
        for name, count in (("threads", threads), ("max_detections", max_detections)):
            if count is not None and count < 1:
                raise EdgedetError(f"{name} is {count}. Give 1 or more, or leave it out.")
        scale = scale_for(object_size, ground_resolution)
        if scale and tile is False:
            raise EdgedetError(
                "An object size has no effect when tiling is off. Leave one of the two out."
            )
        bundle = open_bundle(model)
        self.settings = bundle.settings
        self.class_names = bundle.settings.class_names
        self.precision = bundle.precision
        self.confidence = bundle.settings.confidence if confidence is None else confidence
        self._wanted = None if classes is None else _class_mask(classes, self.class_names)
        self._max_detections = max_detections
        try:
            backend = open_backend(bundle, device, threads)
        except EdgedetError as error:
            raise EdgedetError(f"{os.fspath(model)}: {error}") from error
        self.backend, self.device = backend.name, backend.device
        self._pipeline = Pipeline(
            backend.networks,
            self.settings,
            confidence=self.confidence,
            tile=tile,
            scale=scale,
            backend=self.backend,
        )
        # Also runs at exit, while CUDA is still up.
        self._release = weakref.finalize(self, _release, self._pipeline, backend)

    def __call__(self, frame: Frame, *, color: str = "bgr") -> Detections:
        """Detect in a uint8 array (BGR unless `color="rgb"`), a PIL image or an image file."""
        return self.timed(frame, color=color)[0]

    def timed(self, frame: Frame, *, color: str = "bgr") -> tuple[Detections, StageSeconds]:
        """The detections, with the time that each stage took."""
        seconds = StageSeconds()
        return self._select(self._pipeline.submit(as_bgr(frame, color), seconds)()), seconds

    def stream(self, frames: Iterable[Frame], *, color: str = "bgr") -> Iterator[Detections]:
        """Each frame's detections, in order. The source may reuse one buffer.

        An accelerator works on one frame while the next is fetched and prepared, so a result
        comes a frame later than from a plain call, or more with several TPUs.
        """
        if isinstance(frames, (str, os.PathLike)) or getattr(frames, "ndim", 4) != 4:
            raise EdgedetError("stream takes an iterable of frames, such as a list or a generator.")
        pending: deque[Callable[[], Detections]] = deque()
        remaining = iter(frames)
        while True:
            try:
                frame = as_bgr(next(remaining), color)
                pending.append(self._pipeline.submit(frame, StageSeconds()))
            except Exception as stop:  # the end, or a fault: earlier frames are still owed
                yield from (self._select(collect()) for collect in pending)
                if isinstance(stop, StopIteration):
                    return
                raise
            if len(pending) == len(self._pipeline.lanes):
                yield self._select(pending.popleft()())

    def close(self) -> None:
        self._release()

    def __enter__(self) -> Detector:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _select(self, found: Detections) -> Detections:
        if self._wanted is not None:
            found = found[self._wanted[found.class_id]]
        if self._max_detections is not None and len(found) > self._max_detections:
            found = replace(found[: self._max_detections], capped=True)
        return found


def _release(pipeline: Pipeline, backend: Backend) -> None:
    pipeline.close()
    backend.close()


def open_bundle(model: str | os.PathLike[str]) -> Bundle:
    path = locate(model)
    if is_bundle(path):
        return read_bundle(path)
    with needs_extra(
        "export" if path.suffix.lower() == ONNX_SUFFIX else "train",
        f"Opening {path}, which is not a bundle,",
    ):
        from edgedet.export.exporter import float_bundle
    return float_bundle(path)


def _class_mask(wanted: Iterable[str], class_names: Sequence[str]) -> np.ndarray:
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    if not names:
        raise EdgedetError("classes is empty, so nothing could be found. Leave it out for all.")
    for name in names:
        if name not in class_names:
            hint = choices_hint(str(name), class_names)
            raise EdgedetError(f"The model has no class {name!r}. {hint}")
    return np.isin(class_names, names)
