"""Building, caching and self-testing engines. CI runs this file on Python 3.8 too."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

from edgedet import Detector, EdgedetError
from edgedet.bundle import read_bundle
from edgedet.runtime.backends.tensorrt import builder

LSM = "lsm-yolo.wheat"


@pytest.fixture
def bundle(jetson_bundle):
    return jetson_bundle()


def engines(tmp_path):
    return list((tmp_path / "cache").rglob("*.engine"))


def shifted(outputs, _):
    return {name: np.roll(output, 1, 1) for name, output in outputs.items()}


def start(code, *arguments):
    """A process with the stand-ins installed, as `gpu`."""
    prelude = "import sys, time, edgedet, standins; gpu = standins.install(cuda=sys.argv.pop(1));"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_the_second_start_builds_nothing_and_says_nothing(gpu, bundle, jetson_bundle, caplog):
    Detector(bundle)
    assert ["none is cached" in line for line in caplog.messages] == [True]
    caplog.clear()
    Detector(bundle)
    assert (gpu.events.count("build"), caplog.messages) == (1, [])
    Detector(jetson_bundle(precision="fp32"))
    assert gpu.events.count("build") == 2


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("version", "is for TensorRT-10.3.0"),
        ("gpu", "sm_87"),
        ("cut", "cut short"),
        ("empty", "cut short"),
        ("foreign", "not compatible"),
    ],
)
def test_an_unfit_engine_is_rebuilt_with_one_line(gpu, bundle, tmp_path, caplog, change, why):
    Detector(bundle).close()
    (cached,) = engines(tmp_path)
    if change == "gpu":
        gpu.capability = (7, 2)
    elif change in ("cut", "empty"):
        cached.write_bytes(cached.read_bytes()[: 5000 * (change == "cut")])
    else:
        gpu.install(version="10.16.1")
    if change == "foreign":
        cached.rename(cached.with_name(cached.name.replace("10.3.0", "10.16.1")))
    caplog.clear()
    for _ in range(2):
        Detector(bundle).close()
    assert [why in line for line in caplog.messages] == [True]
    assert gpu.events.count("build") == 2


def test_a_wrong_engine_is_neither_served_nor_cached(gpu, bundle, tmp_path):
    gpu.spoil = shifted
    with pytest.raises(EdgedetError, match="self-test failed"):
        Detector(bundle)
    assert not engines(tmp_path)
    assert gpu.is_idle_and_empty()


def test_a_cached_engine_is_tested_at_every_start(gpu, bundle, caplog):
    Detector(bundle).close()
    gpu.spoil = lambda *given: shifted(*given) if len(gpu.configs) == 1 else given[0]
    Detector(bundle)
    assert "unfit: The self-test failed" in caplog.text


def test_a_failed_build_gives_tensorrts_reason(gpu, bundle):
    gpu.before_build = lambda _: "Could not find any implementation"
    with pytest.raises(EdgedetError, match=r"fp16\.edgedet.*any implementation.*--size"):
        Detector(bundle)


def test_a_long_build_shows_progress(gpu, bundle, monkeypatch, caplog):
    def until_reported(_):
        deadline = time.monotonic() + 20
        while "Still building" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)

    monkeypatch.setattr(builder, "_HEARTBEAT_SECONDS", 0.01)
    gpu.before_build = until_reported
    Detector(bundle)
    assert "Still building" in caplog.text


def test_the_workspace_is_capped_by_free_memory(gpu, bundle):
    gpu.free_bytes = 1500 << 20
    Detector(bundle)
    assert gpu.configs[0]._workspace == 375 << 20


def test_a_boards_file_cache_does_not_starve_the_workspace(gpu, board, bundle):
    gpu.free_bytes, gpu.file_cache_bytes = 200 << 20, 2800 << 20
    board({"proc/meminfo": "MemFree:          204800 kB\nMemAvailable:    3072000 kB\n"})
    Detector(bundle)
    assert gpu.configs[0]._workspace == 750 << 20


def test_a_cache_that_cannot_be_written_only_costs_time(gpu, bundle, field, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the way")
    assert len(Detector(bundle)(field[0][:256, :384]))
    assert "EDGEDET_CACHE" in caplog.text


def test_two_processes_at_once_build_one_engine(gpu, bundle, tmp_path):
    build = "gpu.before_build = lambda _: print(flush=True) or hold();"
    hold = f"import os\ndef hold():\n while not os.path.exists('{tmp_path}/go'): time.sleep(0.02)\n"
    code = f"{build}exec({hold!r}); edgedet.Detector(sys.argv[1]); print(len(gpu.configs))"
    first = start(code, "cuda.cudart", bundle)
    first.stdout.readline()
    second = start(code, "cuda.cudart", bundle)
    assert "Waiting for another process" in second.stderr.readline()
    (tmp_path / "go").touch()
    assert [each.communicate()[0].strip() for each in (first, second)] == ["1", "0"]


def test_a_killed_build_leaves_no_lock_and_no_engine(gpu, bundle, tmp_path):
    code = "gpu.before_build = lambda _: print(flush=True) or time.sleep(60);"
    with start(code + "edgedet.Detector(sys.argv[1])", "cuda.cudart", bundle) as process:
        process.stdout.readline()
        process.kill()
    assert not engines(tmp_path)
    assert Detector(bundle).backend == "tensorrt"


@pytest.mark.parametrize("cuda", ["cuda.cudart", "pycuda.driver"])
def test_exit_without_closing_is_clean_even_mid_stream(gpu, bundle, cuda):
    Detector(bundle).close()
    code = (
        "import numpy; detector = edgedet.Detector(sys.argv[1]);"
        "stream = detector.stream([numpy.zeros((9, 9, 3), 'uint8')] * 9); next(stream);"
        "gpu.free = lambda host, free=gpu.free: print('freed') or free(host)"
    )
    process = start(code, cuda, bundle)
    assert (*process.communicate(), process.returncode) == ("freed\n" * 6, "", 0)


def test_sigterm_mid_run_leaves_valid_output(gpu, bundle, fields, tmp_path):
    code = "sys.stdout.reconfigure(line_buffering=True); from edgedet.cli import main; main()"
    process = start(code, "cuda.cudart", "predict", bundle, fields, "-o", tmp_path / "out")
    process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    records = json.loads((tmp_path / "out/detections.json").read_text())
    assert 1 <= len(records) < 10
    assert records[0]["count"] > 0


@pytest.mark.slow
def test_the_plugin_is_built_once_and_gives_the_standard_graphs_boxes(
    gpu, plugin, jetson_bundle, field, tmp_path, caplog
):
    bundle, frame = jetson_bundle(LSM), field[0][:256, :384]
    Detector(bundle).close()
    assert_same(Detector(bundle)(frame), Detector(bundle, device="cpu")(frame), pixels=0.5)
    assert "without the plugin" not in caplog.text
    assert b"EdgedetDeformConv" in engines(tmp_path)[0].read_bytes()
    configure, _ = (tmp_path / "cmake.log").read_text().splitlines()
    assert "-DEDGEDET_ARCHITECTURES=87" in configure


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("compiler", "nvcc is missing"),
        ("headers", "install libnvinfer-dev"),
        ("library", "does not load"),
        ("registry", "another TensorRT"),
        ("version", "serves TensorRT 8.5 to 10"),
    ],
)
def test_without_the_plugin_the_standard_graph_runs_on_the_gpu(
    gpu, plugin, program, jetson_bundle, monkeypatch, caplog, fault, why
):
    {
        "compiler": lambda: monkeypatch.setenv("CUDACXX", "absent"),
        "headers": lambda: program("cmake", "echo ' error: install libnvinfer-dev'; echo .; false"),
        "library": lambda: monkeypatch.setenv("EDGEDET_PLUGIN", __file__),
        "registry": lambda: setattr(gpu, "plugin", None),
        "version": lambda: gpu.install(version="11.0.0"),
    }[fault]()
    assert Detector(jetson_bundle(LSM)).backend == "tensorrt"
    assert [why in line for line in caplog.messages if "standard graph" in line] == [True]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_the_standard_graph_keeps_its_coordinates_in_fp32(gpu, jetson_bundle, precision):
    gpu.install(version="8.5.2.2")
    Detector(jetson_bundle(LSM, precision))
    (config,) = gpu.configs
    assert "OBEY_PRECISION_CONSTRAINTS" in config._flags
    ops = [name.split(":")[1] for name in config._pinned]
    assert ops == ["Add", "Add", "Mul", "Transpose", "GridSample"] * 4


@pytest.mark.slow
def test_a_wrong_plugin_is_dropped_until_doctor_retries(
    gpu, plugin, jetson_bundle, cli, caplog, capsys
):
    bundle = jetson_bundle(LSM)
    gpu.spoil = lambda outputs, engine: shifted(outputs, engine) if engine._has_plugin else outputs
    for _ in range(2):
        Detector(bundle).close()
    assert caplog.text.count("without the plugin: The self-test failed") == 2
    assert len(gpu.configs) == 2
    gpu.spoil = lambda outputs, _: outputs
    assert "with the plugin" in cli("doctor", bundle).out
    Detector(bundle)
    assert len(gpu.configs) == 3
    assert "without the plugin" not in capsys.readouterr().err


def test_export_on_a_board_builds_and_caches_the_engine(gpu, board, cli):
    assert "passed its self-test" in cli("export", "edgedet-n.wheat", "--size", 128).out
    detector = Detector("edgedet-n.wheat-orin-nano.edgedet")
    assert (detector.precision, len(gpu.configs)) == ("fp16", 1)


def test_a_bundle_becomes_a_plain_engine_with_no_export_extra(
    gpu, plugin, jetson_bundle, cli, tmp_path, monkeypatch
):
    bundle = jetson_bundle(LSM)
    monkeypatch.setitem(sys.modules, "edgedet.export.exporter", None)
    assert "trtexec --plugins" in cli("export", bundle, "-o", "plain.engine").out
    plan = (tmp_path / "plain.engine").read_bytes()
    assert plan.partition(b"\n")[2] == read_bundle(bundle).members["plugin.onnx"]
    assert (tmp_path / "libedgedet_plugin.so").read_bytes().startswith(b"\x7fELF")


def test_a_wrong_engine_replaces_no_earlier_file(gpu, bundle, cli, tmp_path):
    (tmp_path / "plain.engine").write_text("earlier")
    gpu.spoil = shifted
    assert cli("export", bundle, "-o", "plain.engine").failed_with("self-test")
    assert (tmp_path / "plain.engine").read_text() == "earlier"


def test_an_engine_cannot_be_built_at_a_desk(cli, bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert cli("export", bundle, "-o", "a.engine").failed_with("copy it to the board")
    assert cli("export", "-o", "a.engine").failed_with("--target")
