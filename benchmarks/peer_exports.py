"""Ultralytics' own exports of a checkpoint, made once and kept."""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
from pathlib import Path

from contenders import PEER_ENVIRONMENT, Contender

from edgedet.bundle import write_bundle
from edgedet.data.dataset import Dataset

EQUAL_SIZE = "Ultralytics OpenVINO INT8 at 512 px"
IMPORTED = "The peer's weights in edgedet"
_FORMS = {
    "ONNX": ("peer.onnx", {"format": "onnx"}),
    "OpenVINO": ("peer_openvino_model", {"format": "openvino"}),
    "OpenVINO INT8": ("peer_int8_openvino_model", {"format": "openvino", "quantize": 8}),
}


def peer_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="a one-class dataset with splits")
    parser.add_argument("--peer", type=Path, required=True, help="an Ultralytics YOLO11n .pt")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for exports")
    return parser


def imported_peer(arguments: argparse.Namespace) -> Contender:
    """Exported afresh, since our own export is what changes."""
    from edgedet.export.exporter import export

    path = arguments.work / "peer.edgedet"
    write_bundle(path, export(arguments.peer, data=arguments.data))
    return Contender(IMPORTED, str(path), ours=True)


def calibration_data(calibration: list[Path], folder: Path) -> Path:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for photo in calibration:
        shutil.copyfile(photo, folder / "images" / photo.name)
    data = folder / "data.yaml"
    data.write_text(f"path: {folder.absolute()}\ntrain: images\nval: images\nnames: [object]\n")
    return data


def peer_forms(checkpoint: Path, dataset: Dataset, work: Path) -> list[Contender]:
    os.environ.update(PEER_ENVIRONMENT)
    from ultralytics import YOLO

    calibration = [photo.path for photo in dataset.train[::4]]
    inputs = hashlib.sha256(checkpoint.read_bytes() + str(calibration).encode()).hexdigest()
    folder = work / inputs[:12]
    data = calibration_data(calibration, folder)
    weights = shutil.copyfile(checkpoint, folder / "peer.pt")

    forms = [Contender("Ultralytics PyTorch", str(weights), ours=False)]
    for name, (file, options) in _FORMS.items():
        if not (folder / file).exists():
            calibrated = {"data": str(data)} if "quantize" in options else {}
            YOLO(weights).export(imgsz=640, device="cpu", **options, **calibrated)
        forms.append(Contender(f"Ultralytics {name}", str(folder / file), ours=False))
    return forms


def peer_at_512(checkpoint: Contender) -> Contender:
    """The fastest form, at our input size, of the first of `peer_forms`."""
    from ultralytics import YOLO

    folder = Path(checkpoint.model).parent
    exported = folder / "small_int8_openvino_model"
    if not exported.exists():
        weights = shutil.copyfile(folder / "peer.pt", folder / "small.pt")
        options = _FORMS["OpenVINO INT8"][1]
        YOLO(weights).export(imgsz=512, device="cpu", data=str(folder / "data.yaml"), **options)
    return Contender(EQUAL_SIZE, str(exported), ours=False)
