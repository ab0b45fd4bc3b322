"""The `.edgedet` file: a zip that holds everything needed to run, check and re-export a model."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Mapping

from edgedet.errors import EdgedetError
from edgedet.files import check_format_version, unreadable, write_atomically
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
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)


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
        members = _read_members(path)
        manifest = json.loads(members[_MANIFEST])
        check_format_version(path, manifest["format"], FORMAT_VERSION)
        if members.pop(_CHECKSUMS) != _checksums(members):
            raise ValueError("its contents do not match their checksums")
        graph = TFLITE if manifest["backend"] == "tflite" else GRAPH
        return Bundle(
            manifest["target"],
            manifest["backend"],
            manifest["precision"],
            ModelSettings.from_json(manifest["settings"]),
            {name: members[name] for name in (graph, *_REQUIRED, *members) if name != _MANIFEST},
        )
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.filename:
            raise unreadable(path, error) from error
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise EdgedetError(
            f"{path} is empty, damaged or not a bundle ({cause}). Copy or export it again."
        ) from error


def _read_members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if len(entries) > _MOST_MEMBERS or sum(entry.file_size for entry in entries) > _MOST_BYTES:
            raise ValueError(f"it unpacks to over {_MOST_MEMBERS} files or 1 GiB")
        members = {}
        for entry in entries:
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{entry.filename} is packed in an unknown way")
            with archive.open(entry) as member:  # a size keeps a lying header from inflating more
                members[entry.filename] = member.read(entry.file_size + 1)
        return members


def _checksums(members: Mapping[str, bytes]) -> bytes:
    """In the form that `sha256sum -c` reads."""
    lines = (f"{hashlib.sha256(members[name]).hexdigest()}  {name}\n" for name in sorted(members))
    return "".join(lines).encode()
