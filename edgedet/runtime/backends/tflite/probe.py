"""Run as a program: opens Edge TPUs, and a model from standard input, where a crash does no harm.

Arguments: the interpreter's package, the delegate library, and devices or else none for all.
Prints a JSON object for each thing that it learns.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import sys

_MOST_DEVICES = 16


def _tell(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def main(package: str, library: str, *devices: str) -> None:
    model = sys.stdin.buffer.read()
    try:
        version = getattr(ctypes.CDLL(library), "edgetpu_version", None)
    except OSError as error:
        _tell(missing=str(error))
        return
    if version:
        version.restype = ctypes.c_char_p
        _tell(version=version().decode(errors="replace"))
    tflite = importlib.import_module(f"{package}.interpreter")
    opened = {}
    for device in devices or [f":{number}" for number in range(_MOST_DEVICES)]:
        try:
            opened[device] = tflite.load_delegate(library, {"device": device})
        except ValueError:
            continue  # a busy one may be followed by a free one
    _tell(devices=list(opened))
    if model and opened:
        try:
            delegates = list(opened.values())[:1]
            tflite.Interpreter(
                model_content=model, experimental_delegates=delegates
            ).allocate_tensors()
        except (ValueError, RuntimeError) as error:
            _tell(refused=" ".join(str(error).split()))
    _tell(finished=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
