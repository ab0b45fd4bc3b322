"""Bundles, weights and checkpoints that are missing, damaged, newer or hostile."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import random_model
from PIL import Image

from edgedet import Detector, EdgedetError
from edgedet import bundle as bundles
from edgedet.bundle import read_bundle, write_bundle
from edgedet.files import write_atomically
from edgedet.locate import locate
from edgedet.models import weights as weights_files
from edgedet.models.weights import load_weights, save_weights

BUNDLE = locate("edgedet-n.wheat")
WEIGHTS = locate("edgedet-n.wheat", trainable=True)


def rezipped(path, change):
    with zipfile.ZipFile(BUNDLE) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = change(name, old.read(name))
            if content is not None:
                new.writestr(name, content)
    return path


@pytest.mark.parametrize("suffix", [".edgedet", ".safetensors", ".pt", ".onnx"])
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "text"])
def test_a_bad_model_file_is_named(cli, tmp_path, fields, suffix, damage):
    torch.save({"model": torch.zeros(1000)}, tmp_path / "whole.pt")
    (tmp_path / "whole.onnx").write_bytes(read_bundle(BUNDLE).members[bundles.GRAPH])
    whole = {".edgedet": BUNDLE, ".safetensors": WEIGHTS}.get(suffix, tmp_path / f"whole{suffix}")
    contents = {"empty": b"", "cut": whole.read_bytes()[:-100], "text": b"<html>404</html>"}
    if damage in contents:
        (tmp_path / f"bad{suffix}").write_bytes(contents[damage])
    remedy = "Check the path" if damage == "missing" else "again"
    assert cli("predict", f"bad{suffix}", fields).failed_with(f"bad{suffix}", remedy)
    assert cli("export", f"bad{suffix}").failed_with(f"bad{suffix}", remedy)


@pytest.mark.parametrize("member", zipfile.ZipFile(BUNDLE).namelist())
@pytest.mark.parametrize("removed", [False, True], ids=["changed", "removed"])
def test_every_member_is_checked(tmp_path, member, removed):
    def spoil(name, content):
        return content if name != member else None if removed else content + b" "

    with pytest.raises(EdgedetError, match=r"bad\.edgedet is empty, damaged"):
        read_bundle(rezipped(tmp_path / "bad.edgedet", spoil))


@given(
    st.one_of(st.integers(0, 600), st.integers(-600, -1), st.integers(0, 10**6)),
    st.integers(1, 255),
)
def test_a_changed_byte_is_caught_or_harmless(tmp_path_factory, position, bits):
    for original, read in ((BUNDLE, read_bundle), (WEIGHTS, lambda p: load_weights(p).settings)):
        content = bytearray(original.read_bytes())
        content[position % len(content)] ^= bits
        path = tmp_path_factory.getbasetemp() / f"flipped{original.suffix}"
        path.write_bytes(content)
        try:
            opened = read(path)
        except EdgedetError as error:
            assert path.name in str(error)
        else:
            assert original == BUNDLE, "weights have no byte to spare"
            assert opened == read(original)


def test_an_oversized_bundle_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "many.edgedet", "w") as archive:
        for number in range(65):
            archive.writestr(str(number), "")
    with pytest.raises(EdgedetError, match="over 64 files"):
        read_bundle(tmp_path / "many.edgedet")


def test_opening_weights_does_not_import_pytorchs_compiler():
    """That takes a second and hundreds of MB, and arithmetic on shapes alone sets it off."""
    script = (
        "import sys; from edgedet import zoo; from edgedet.models.weights import load_weights\n"
        "for path in zoo.shipped_weights().values():\n"
        "    load_weights(path.with_suffix('.safetensors'))\n"
        "print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


CAPPED = """
import resource, sys
import edgedet.export.exporter, edgedet.models.tracing
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (4096 * pages + 2**28,) * 2)
from edgedet import Detector, EdgedetError
from edgedet.sources.images import as_bgr
for name in sys.argv[1:]:
    try:
        {"png": as_bgr}.get(name[-3:], Detector)(name)
    except EdgedetError as error:
        print(error)
"""


@pytest.mark.slow
def test_input_past_each_limit_is_refused_under_a_memory_cap(tmp_path):
    archive = zipfile.ZipFile(tmp_path / "bomb.edgedet", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("model.onnx", "w") as member:
        member.writelines([bytes(2**24)] * 65)
    shutil.copy(tmp_path / "bomb.edgedet", tmp_path / "bomb.pt")
    Image.new("1", (20_000, 20_000)).save(tmp_path / "bomb.png")
    tensors, fields = weights_files.load_tensors(WEIGHTS)
    fields["options"]["head_width"] = 20_000
    weights_files.save_tensors(tmp_path / "bomb.safetensors", tensors, fields)
    names = sorted(path.name for path in tmp_path.iterdir())
    printed = subprocess.check_output(
        [sys.executable, "-c", CAPPED, *names], cwd=tmp_path, text=True
    )
    causes = ["1 GiB", "too large", "1 GiB", "do not fit"]
    for line, name, cause in zip(printed.splitlines(), names, causes, strict=True):
        assert (line.startswith(name), cause in line) == (True, True), line


@pytest.mark.parametrize("suffix", [".edgedet", ".onnx"])
def test_a_graph_cannot_read_other_files(cli, tmp_path, suffix):
    bundle = read_bundle(BUNDLE)
    graph = onnx.load_from_string(bundle.members[bundles.GRAPH])
    options = {"save_as_external_data": True, "location": "private"}
    onnx.save(graph, tmp_path / "a.onnx", **options)
    members = {**bundle.members, bundles.GRAPH: (tmp_path / "a.onnx").read_bytes()}
    write_bundle(tmp_path / "a.edgedet", replace(bundle, members=members))
    assert cli("export", f"a{suffix}").failed_with(f"a{suffix}", "another file")


def test_a_bundles_extra_members_are_never_unpacked(gpu, jetson_bundle, tmp_path):
    bundle = read_bundle(jetson_bundle())
    extras = dict.fromkeys(["../escaped", "libedgedet_plugin.so", "model.engine"], b"foreign")
    write_bundle(tmp_path / "a.edgedet", replace(bundle, members={**bundle.members, **extras}))
    assert Detector(tmp_path / "a.edgedet").backend == "tensorrt"
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) > 1
    assert not any(path.read_bytes() == b"foreign" for path in written)


def test_newer_formats_ask_for_an_upgrade(tmp_path, monkeypatch):
    bundle, model = read_bundle(BUNDLE), load_weights(WEIGHTS)
    with monkeypatch.context() as patch:
        patch.setattr(bundles, "FORMAT_VERSION", 2)
        patch.setattr(weights_files, "FORMAT_VERSION", 2)
        write_bundle(tmp_path / "new.edgedet", bundle)
        save_weights(tmp_path / "new.safetensors", model)
    for name in ("new.edgedet", "new.safetensors"):
        with pytest.raises(EdgedetError, match=f"{name} is in format version 2.*Upgrade"):
            Detector(tmp_path / name)


def test_a_backend_that_computes_something_else_fails_the_self_test(tmp_path):
    bundle = read_bundle(BUNDLE)
    outputs = json.loads(bundle.members[bundles.SELF_TEST_OUTPUT])
    others = [{**output, "samples": output["samples"][::-1]} for output in outputs]
    members = {**bundle.members, bundles.SELF_TEST_OUTPUT: json.dumps(others).encode()}
    write_bundle(tmp_path / "odd.edgedet", replace(bundle, members=members))
    with pytest.raises(EdgedetError, match=r"odd\.edgedet: The self-test failed"):
        Detector(tmp_path / "odd.edgedet")


def test_weights_survive_saving(tmp_path):
    model, pixels = random_model("lsm-yolo"), np.full((1, 64, 64, 3), 99, np.uint8)
    model.network.half().float()
    save_weights(tmp_path / "a.safetensors", model)
    loaded = load_weights(tmp_path / "a.safetensors")
    assert (loaded.settings, loaded.options) == (model.settings, model.options)
    assert all(map(np.array_equal, loaded(pixels), model(pixels)))


def test_a_checkpoints_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"model": Trap()}, tmp_path / "trap.pt")
    with pytest.raises(EdgedetError, match=r"trap\.pt asks to run .*mkdir"):
        Detector(tmp_path / "trap.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "content", [{"model": torch.nn.Conv2d(1, 1, 1)}, {"a": torch.ones(1)}, [1]]
)
def test_other_pytorch_files_are_refused(tmp_path, content):
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(EdgedetError, match=r"other\.pt is not a YOLO11 or YOLO12"):
        Detector(tmp_path / "other.pt")


def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "kept", b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(EdgedetError, match="kept: No space left"):
        write_atomically(tmp_path / "kept", b"later")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]
