"""The `.edgedet` file: a zip that holds everything needed to run, check and re-export a model."""

from __future__ import annotations

import hashlib
import io
import json
import re
import struct
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, BinaryIO, Mapping

from edgedet.errors import EdgedetError
from edgedet.files import check_format_version, refusing_damage, unreadable, write_atomically
from edgedet.settings import ModelSettings
from edgedet.version import __version__

FORMAT_VERSION = 1

GRAPH = "model.onnx"
PLUGIN_GRAPH = "plugin.onnx"
OPENVINO_GRAPH = "openvino.onnx"
TFLITE = "model.tflite"
COMPILED = "model_edgetpu.tflite"
COMPILER_LOG = "compiler.log"
TUNING = "tuning.graph"
SOURCE_GRAPH = "source.graph"
RANGES = "ranges.json"
PARITY = "parity.json"
SELF_TEST_IMAGE = "selftest.jpg"
SELF_TEST_OUTPUT = "selftest.json"
_MANIFEST = "manifest.json"
_CHECKSUMS = "SHA256SUMS"
_REQUIRED = (SOURCE_GRAPH, PARITY, SELF_TEST_IMAGE, SELF_TEST_OUTPUT)

_MOST_MEMBERS = 64
_MOST_BYTES = 2**30
_END_RECORD = struct.Struct("<4s6xH10x")
_GRAPH_OF = {"onnxruntime": GRAPH, "tensorrt": GRAPH, "tflite": TFLITE}
_PRECISIONS = ("fp32", "fp16", "int8")
# A key of an ONNX tensor's external data, after the last byte of its length.
_OUTSIDE_DATA = re.compile(rb"location(?<=[\0\x08]location)")
REMEDY = "Copy or export it again."


@dataclass(frozen=True)
class Bundle:
    target: str
    backend: str
    precision: str
    settings: ModelSettings
    members: Mapping[str, bytes]

    @property
    def scheme(self) -> str:
        return f"{self.backend}/{self.precision}"

    @property
    def parity(self) -> dict[str, Any]:
        return json.loads(self.members[PARITY])


def write_bundle(path: Path, bundle: Bundle) -> None:
    manifest = {
        "format": FORMAT_VERSION,
        "written_by": f"edgedet {__version__}",
        "target": bundle.target,
        "backend": bundle.backend,
        "precision": bundle.precision,
        "settings": asdict(bundle.settings),
    }
    if bundle.backend == "tflite":
        manifest["compiled"] = COMPILED in bundle.members
    members = {_MANIFEST: json.dumps(manifest, indent=2).encode(), **bundle.members}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in {**members, _CHECKSUMS: _checksums(members)}.items():
            entry = zipfile.ZipInfo(name)  # undated, so that equal bundles are equal files
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, member, zipfile.ZIP_DEFLATED)
    write_atomically(path, content.getvalue())


def read_bundle(path: Path) -> Bundle:
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable(path, error) from error
    with file, refusing_damage(path, REMEDY, OSError, EOFError, zipfile.BadZipFile, zlib.error):
        members = _read_members(path, file)
        manifest = json.loads(members[_MANIFEST])
        check_format_version(path, manifest["format"], FORMAT_VERSION)
        if members.pop(_CHECKSUMS) != _checksums(members):
            raise ValueError("its contents do not match their checksums")
        if manifest["backend"] not in _GRAPH_OF or manifest["precision"] not in _PRECISIONS:
            raise ValueError("its backend or precision is unknown")
        for name, content in members.items():
            if name.endswith((".onnx", ".graph")) and reads_other_files(content):
                raise ValueError(f"{name} would read another file")
        required = (_GRAPH_OF[manifest["backend"]], *_REQUIRED)
        return Bundle(
            str(manifest["target"]),
            manifest["backend"],
            manifest["precision"],
            ModelSettings.from_json(manifest["settings"]),
            {name: members[name] for name in (*required, *members) if name != _MANIFEST},
        )


def _read_members(path: Path, file: BinaryIO) -> dict[str, bytes]:
    too_large = EdgedetError(
        f"{path} unpacks to over {_MOST_MEMBERS} files or 1 GiB, which no bundle does. {REMEDY}"
    )
    # zipfile would read a table of millions of members before it could be counted.
    size = file.seek(0, io.SEEK_END)
    file.seek(max(0, size - _END_RECORD.size))
    signature, count = _END_RECORD.unpack(file.read().rjust(_END_RECORD.size))
    if size > _MOST_BYTES or (signature == b"PK\5\6" and count > _MOST_MEMBERS):
        raise too_large
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if len(entries) > _MOST_MEMBERS or sum(entry.file_size for entry in entries) > _MOST_BYTES:
            raise too_large
        members = {}
        for entry in entries:
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{entry.filename} is packed in an unknown way")
            with archive.open(entry) as member:  # a size keeps a lying header from inflating more
                members[entry.filename] = member.read(entry.file_size + 1)
        return members


def reads_other_files(graph: bytes) -> bool:
    """An ONNX tensor may name any file as its data."""
    return bool(_OUTSIDE_DATA.search(graph))


def _checksums(members: Mapping[str, bytes]) -> bytes:
    """In the form that `sha256sum -c` reads."""
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()
