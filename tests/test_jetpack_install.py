"""Installing beside JetPack's own packages, and running on emulated aarch64."""

import zipfile
from pathlib import Path

import cv2
import pytest
from installs import Install, add_jetpack, box_f1, built_wheel, needs_program, needs_python, uv
from packaging.metadata import Metadata

pytestmark = pytest.mark.slow

ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
WHOSE = "import cv2, numpy; print(cv2.__file__, numpy.__version__)"


@pytest.fixture
def wheel(tmp_path_factory):
    return built_wheel(tmp_path_factory)


def requirements(wheel, extras, markers):
    """uv cannot be told another machine's kernel release, so the markers are applied here."""
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        listed = Metadata.from_email(archive.read(name), validate=False).requires_dist
    return [
        f"{each.name}{each.specifier}"
        for each in listed
        if not each.marker or any(each.marker.evaluate({**markers, "extra": x}) for x in extras)
    ]


@pytest.mark.parametrize("extras", [[""], ["jetson", "coral"]], ids=["base", "extras"])
@pytest.mark.parametrize(
    ("python", "glibc", "kernel", "cuda"),
    [("3.8", 31, "5.10.216", 11), ("3.10", 35, "5.15.148", 12), ("3.12", 39, "6.8.12", 13)],
    ids=["jetpack5", "jetpack6", "jetpack7"],
)
def test_each_jetpack_gets_wheels_that_fit(wheel, tmp_path, python, glibc, kernel, cuda, extras):
    markers = {
        "python_version": python,
        "python_full_version": f"{python}.10",
        "platform_machine": "aarch64",
        "platform_release": f"{kernel}-tegra",
    }
    (tmp_path / "wanted.in").write_text("\n".join(requirements(wheel, extras, markers)))
    options = f"--python-version {python} --python-platform aarch64-manylinux_2_{glibc}"
    options += " --only-binary :all: --no-annotate --no-header -o found.txt"
    uv("pip", "compile", "wanted.in", *options.split(), cwd=tmp_path)
    found = dict(line.split("==") for line in (tmp_path / "found.txt").read_text().split())
    assert found["numpy"].startswith("1.")
    assert int(found["onnxruntime"].split(".")[1]) < 21
    assert not [name for name in found if name.startswith(("opencv", "tensorrt", "torch"))]
    if "jetson" in extras:
        assert found.get("cuda-bindings", found.get("cuda-python")).startswith(f"{cuda}.")


def test_pip_leaves_jetpack_5s_packages_alone(wheel, board_python, fields, tmp_path):
    packages = ("opencv-python-headless==4.5.4.60", "numpy==1.17.4")
    system = add_jetpack(board_python, tmp_path / "system", *packages)
    (tmp_path / "venv").mkdir()
    install = Install.new(board_python, tmp_path / "venv", "pip")
    on_a_jetson = "import platform; platform.release = lambda: '5.10.216-tegra'"
    site = next(install.folder.glob("lib/*/site-packages"))
    (site / "jetpack.pth").write_text(f"{system}\n{on_a_jetson}\n")
    before = set(system.rglob("*"))
    install.succeed("bin/pip", "install", "--no-compile", wheel)
    assert before <= set(system.rglob("*"))
    assert install.python(WHOSE).startswith(str(system))
    (record,) = install.json("predict", "edgedet-n.wheat", fields / "images/rendered_0000.jpg")
    assert record["count"] > 0


@pytest.fixture(scope="module")
def jetpack_6(tmp_path_factory):
    """Call it with any extras, for an install on an emulated Orin."""
    python = needs_python("EDGEDET_ARM_PYTHON", "Python 3.10 for aarch64")
    qemu = needs_program("qemu-aarch64-static")
    if not (ARM_LIBRARIES / "lib/libstdc++.so.6").exists():
        pytest.skip("needs Debian's libstdc++6-arm64-cross")
    folder = tmp_path_factory.mktemp("arm")
    emulated = folder / "bin/python"
    emulated.parent.mkdir()
    emulator = f"{qemu} -L {ARM_LIBRARIES} -cpu cortex-a76 -r 5.15.148-tegra"
    emulated.write_text(f'#!/bin/sh\nexec {emulator} {python} "$@"\n')
    emulated.chmod(0o755)
    system = add_jetpack(emulated, folder / "system", "opencv-python-headless==4.8.0.76")

    def install(extras):
        site, wanted = folder / f"site-{extras}", f"{built_wheel(tmp_path_factory)}[{extras}]"
        uv("pip", "install", "--python", emulated, "--target", site, wanted, cwd=folder)
        return Install(folder, {"PYTHONPATH": f"{site}:{system}"})

    return install


@pytest.fixture
def photo(frames, tmp_path):
    cv2.imwrite(str(tmp_path / "frame.png"), frames[0])
    return tmp_path / "frame.png"


def test_the_base_install_predicts_with_jetpack_6s_opencv(jetpack_6, jetson_bundle, cli, photo):
    install = jetpack_6("")
    opencv, numpy = install.python(WHOSE).split()
    assert (Path(opencv).parents[1].name, numpy[:2]) == ("system", "1.")
    command = ("predict", jetson_bundle(precision="fp32"), photo, "--device", "cpu")
    assert box_f1(install.json(*command), cli(*command, "--json").json) > 0.95


OPEN_CUDA = """
from edgedet import EdgedetError
from edgedet.runtime.backends.tensorrt.cuda import open_cuda
try:
    open_cuda()
except EdgedetError as error:
    print(error)
"""


def test_the_board_extras_load_on_aarch64(jetpack_6, coral_bundle, cli, photo):
    install = jetpack_6("jetson,coral")
    assert "CUDA failed (cudaGetDevice: Failed to dlopen libcuda" in install.python(OPEN_CUDA)
    command = ("predict", coral_bundle, photo, "--device", "cpu")
    assert box_f1(install.json(*command), cli(*command, "--json").json) > 0.85
