"""`edgedet doctor` and `edgedet board-test`. CI runs this file on Python 3.8 too."""

import json
import sys

import numpy as np
import pytest

from edgedet import Detector

HWMON = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon1"


def findings(run):
    found = {row["check"]: row for row in json.loads(run.out)}
    assert all(row["remedy"] for row in found.values() if row["status"] in ("warning", "fault"))
    assert (run.code != 0) == any(row["status"] == "fault" for row in found.values())
    return {check: f"{row['status']}: {row['detail']}" for check, row in found.items()}


def test_a_desk_is_healthy_without_a_gpu(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    found = findings(cli("doctor", "edgedet-n.wheat", "--json"))
    assert found["Board"] == "absent: not a Jetson"
    assert found["Model"].startswith("ok")


def test_a_healthy_board_is_described(cli, gpu, board, plugin, program, jetson_bundle):
    program("nvpmodel", "printf 'NV Fan Mode:quiet\\nNV Power Mode: MAXN_SUPER\\n2\\n'")
    for channel, label in {1: "VDD_IN", 2: "NC", 3: "VDD_SOC", 7: "sum"}.items():
        board({f"{HWMON}/in{channel}_label": f"{label}\n", f"{HWMON}/curr{channel}_input": "840\n"})
        board({f"{HWMON}/in{channel}_input": "5000\n"})
    found = findings(cli("doctor", jetson_bundle(), "--json"))
    assert found["Board"].startswith("ok: NVIDIA Jetson Orin Nano Developer Kit;")
    assert found["JetPack"] == "ok: 6.1 or 6.2 (Jetson Linux 36.4)"
    assert found["TensorRT"] == "ok: 10.3.0"
    assert found["Power mode"] == "ok: MAXN_SUPER (mode 2)"
    assert found["Power sensors"].startswith("ok: VDD_IN, VDD_SOC;")
    assert [found[check][:2] for check in ("CUDA", "Plugin", "Cache", "Model")] == ["ok"] * 4
    Detector(jetson_bundle())
    assert len(gpu.configs) == 1


def test_what_only_slows_or_limits_is_a_warning(cli, gpu, board, jetson_bundle):
    board({"etc/nv_tegra_release": "# R44 (release), REVISION: 1.0"})
    found = findings(cli("doctor", jetson_bundle("lsm-yolo.wheat"), "--json"))
    warned = {check for check, text in found.items() if text.startswith("warning")}
    assert warned >= {"JetPack", "Power mode", "Power sensors", "Plugin", "Model"}
    assert "untested" in found["JetPack"]
    assert findings(cli("doctor", "edgedet-n.wheat", "--json"))["Model"].startswith("warning")


@pytest.mark.parametrize("check", ["TensorRT", "CUDA", "Model", "Cache"])
def test_each_fault_has_a_remedy(cli, gpu, board, jetson_bundle, monkeypatch, tmp_path, check):
    bundle = jetson_bundle()
    if check == "TensorRT":
        monkeypatch.setitem(sys.modules, "tensorrt", None)
    elif check == "CUDA":
        gpu.failing["init"] = "cudaErrorNoDevice"
    elif check == "Model":
        gpu.spoil = lambda outputs, _: {name: -output for name, output in outputs.items()}
    else:
        (tmp_path / "cache").touch()
    found = findings(cli("doctor", bundle, "--json"))
    assert not found[check].startswith("ok")
    assert found["Model"].startswith("fault")


def test_the_board_test_runs_every_form(cli, gpu, board, jetson_bundle, tmp_path):
    board({"proc/device-tree/model": "NVIDIA Jetson Xavier NX Developer Kit\0"})
    gpu.dla_cores = 2
    assert "All 4 tests passed" in cli("board-test", jetson_bundle(), "-o", "result.json").out
    result = json.loads((tmp_path / "result.json").read_text())
    forms = [(test["precision"], test["device"]) for test in result["tests"]]
    assert forms == [("fp16", "cuda"), ("fp16", "dla0"), ("int8", "cuda"), ("fp32", "cuda")]
    assert all(test["network_ms"] > 0 and "box F1" in test["parity"] for test in result["tests"])
    assert result["finished"]


def test_the_board_test_records_failures_and_goes_on(cli, gpu, board, jetson_bundle, tmp_path):
    random = np.random.default_rng(0)
    gpu.before_build = lambda ops: "no INT8 kernels" if "QuantizeLinear" in ops else None
    gpu.spoil = lambda outputs, _: {n: x + random.random() * 1e-3 for n, x in outputs.items()}
    assert cli("board-test", jetson_bundle()).failed_with("3 of 3", "edgedet-board-test.json")
    tests = json.loads((tmp_path / "edgedet-board-test.json").read_text())["tests"]
    assert "different boxes" in tests[0]["faults"][0]
    assert "no INT8 kernels" in tests[1]["faults"][0]


def test_the_board_test_cannot_pass_without_a_gpu(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    assert cli("board-test").failed_with("No test can run")
