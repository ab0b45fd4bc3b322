"""Ultralytics' own exports of a checkpoint, made once and kept."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from contenders import PEER_ENVIRONMENT, Contender

EQUAL_SIZE = "Ultralytics OpenVINO INT8 at 512 px"
_FORMS = {
    "ONNX": ("peer.onnx", {"format": "onnx"}),
    "OpenVINO": ("peer_openvino_model", {"format": "openvino"}),
    "OpenVINO INT8": ("peer_int8_openvino_model", {"format": "openvino", "quantize": 8}),
}


def calibration_data(calibration: list[Path], folder: Path) -> Path:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for photo in calibration:
        shutil.copyfile(photo, folder / "images" / photo.name)
    data = folder / "data.yaml"
    data.write_text(f"path: {folder.absolute()}\ntrain: images\nval: images\nnames: [object]\n")
    return data


def peer_forms(checkpoint: Path, calibration: list[Path], folder: Path) -> list[Contender]:
    os.environ.update(PEER_ENVIRONMENT)
    from ultralytics import YOLO

    data = calibration_data(calibration, folder)
    weights = shutil.copyfile(checkpoint, folder / "peer.pt")

    forms = [Contender("Ultralytics PyTorch", str(weights), ours=False)]
    for name, (file, options) in _FORMS.items():
        if not (folder / file).exists():
            calibrated = {"data": str(data)} if "quantize" in options else {}
            YOLO(weights).export(imgsz=640, device="cpu", **options, **calibrated)
        forms.append(Contender(f"Ultralytics {name}", str(folder / file), ours=False))
    return forms


def peer_at_512(folder: Path) -> Contender:
    """Its fastest form at our input size. `peer_forms` must have filled the folder."""
    from ultralytics import YOLO

    exported = folder / "small_int8_openvino_model"
    if not exported.exists():
        weights = shutil.copyfile(folder / "peer.pt", folder / "small.pt")
        options = _FORMS["OpenVINO INT8"][1]
        YOLO(weights).export(imgsz=512, device="cpu", data=str(folder / "data.yaml"), **options)
    return Contender(EQUAL_SIZE, str(exported), ours=False)
