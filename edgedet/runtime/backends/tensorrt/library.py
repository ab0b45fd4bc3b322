"""Importing TensorRT, and hearing why a call of its failed."""

from __future__ import annotations

import importlib
import logging
from collections import deque
from functools import lru_cache
from typing import Any

from edgedet.errors import EdgedetError

log = logging.getLogger(__name__)

_OLDEST = (8, 5)
_errors: deque[str] = deque(maxlen=3)


def import_tensorrt() -> Any:
    try:
        trt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        remedy = (
            "install nvidia-l4t-dla-compiler on the host, even if it has no DLA, and give any "
            "container --runtime nvidia"
            if "libnvdla_compiler" in str(error)
            else "install nvidia-jetpack and make any virtual environment with "
            "--system-site-packages"
        )
        raise EdgedetError(
            f"TensorRT does not load ({error}). On a Jetson, {remedy}. "
            'device="cpu" (--device cpu) runs without it, slowly.'
        ) from error
    if version_of(trt) < _OLDEST:
        raise EdgedetError(
            f"TensorRT {trt.__version__} is too old. Upgrade to 8.5 (JetPack 5.1) or later."
        )
    return trt


def version_of(trt: Any) -> tuple[int, ...]:
    return tuple(map(int, trt.__version__.split(".")[:2]))


@lru_cache(maxsize=None)
def logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, so this one lives for ever."""

    class Logger(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR):
                _errors.append(" ".join(message.split()))
            log.debug("TensorRT: %s", message)

    return Logger()


def create(trt: Any, kind: str) -> Any:
    """A Builder or a Runtime."""
    try:
        return getattr(trt, kind)(logger(trt))
    except TypeError as error:  # how the bindings report a null pointer
        raise EdgedetError(
            f"TensorRT cannot start ({take_errors()}). "
            "Close other programs, and check that TensorRT and CUDA come from one JetPack."
        ) from error


def take_errors() -> str:
    """What TensorRT has logged since the last call: its functions only return None or False."""
    errors = "; ".join(list(_errors)) or "it gave no reason"
    _errors.clear()
    return errors
