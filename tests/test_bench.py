"""`edgedet bench` and `edgedet parity`. No test here depends on how fast this machine is."""

import csv
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgedet import jetson
from edgedet.bench import conditions, decide, session, timing
from edgedet.bench.statistics import summarise
from edgedet.bundle import read_bundle, write_bundle
from edgedet.locate import locate
from edgedet.models.weights import load_weights, save_weights
from edgedet.runtime.lane import StageSeconds

SHIPPED = "edgedet-n.wheat"
QUICK = ("--seconds", 0.1)


@pytest.fixture
def no_sensors(monkeypatch, tmp_path):
    monkeypatch.setattr(jetson, "ROOT", tmp_path / "root")


def test_bench_defaults_to_the_bundles_here(cli, tmp_path, fields):
    assert cli("bench").failed_with("edgedet export")
    shutil.copyfile(locate(SHIPPED), tmp_path / "[b]here.edgedet")
    (row,) = cli("bench", *QUICK, "--json").json
    assert (row["model"], row["backend"], row["device"]) == (
        "[b]here.edgedet",
        "onnxruntime",
        "cpu",
    )
    assert row["watts"] is row["joules_per_frame"] is row["map50"] is None
    assert all(
        0 < row[f"{stage}_ms"] < row["latency_ms"] for stage in ("prepare", "network", "decode")
    )
    assert row["cold_start_s"] > row["latency_ms"] / 1000
    assert 20 < row["peak_memory_mb"] < 400, "its own process's, not this one's"
    assert row["throughput_fps"] > 0
    assert row["versions"]["onnxruntime"]
    assert "[b]here.edgedet" in cli("bench", "--seconds", 0).out
    (row,) = cli("bench", "--seconds", 0, "--data", fields, "--json").json
    assert row["map50"] > 0.9
    assert (row["images"], row["pytorch_images"], row["pytorch_map50"] > 0.9) == (10, 62, True)


def test_without_a_sensor_speed_is_reported_and_power_is_null(cli, no_sensors):
    run = cli("bench", SHIPPED, "--power", *QUICK, "--json")
    (row,) = run.json
    assert row["fps"] > 0
    assert (
        row["watts"] is row["idle_watts"] is row["joules_per_frame"] is row["fps_per_watt"] is None
    )
    assert "Power is unavailable. tegrastats:" in run.err
    assert cli("bench", SHIPPED, *QUICK, "--max-watts", 10).failed_with("watts was not measured")


@pytest.mark.slow
def test_watts_follow_the_load_and_fall_when_frames_are_paced(cli, tegrastats):
    tegrastats("load")
    (flat_out,), (paced,) = (
        cli("bench", SHIPPED, "--power", "--seconds", 1, "--json", *pace).json
        for pace in ((), ("--fps", 5))
    )
    for row in (flat_out, paced):
        assert row["joules_per_frame"] == row["watts"] / row["fps"]
        assert row["joules_per_frame_above_idle"] == (row["watts"] - row["idle_watts"]) / row["fps"]
        assert row["idle_watts"] == pytest.approx(5, abs=0.5)
        assert (row["meter"], len(row["rails"]), row["gpu_mhz"]) == ("tegrastats", 3, 612)
        assert row["temperature_c"] >= 51.5
    assert flat_out["watts"] > paced["watts"] + 2
    assert paced["fps"] <= 5 < paced["throughput_fps"]


def test_a_meter_that_dies_costs_the_watts_but_not_the_speed(cli, tegrastats):
    tegrastats("die:6")
    (row,) = cli("bench", SHIPPED, "--power", *QUICK, "--json").json
    assert (row["watts"], row["fps"] > 0) == (None, True)
    assert "sensor lost" in row["power_unavailable"]


class Scripted:
    """A detector and a clock, in which each frame takes the next of `seconds`."""

    def __init__(self, monkeypatch, seconds):
        self.now, self._seconds = 0.0, iter(seconds)
        monkeypatch.setattr(timing, "perf_counter", lambda: self.now)
        monkeypatch.setattr(timing, "sleep", self.wait)

    def wait(self, seconds):
        self.now += seconds

    def timed(self, _):
        self.wait(next(self._seconds))
        return None, StageSeconds()


@pytest.mark.parametrize(("seconds", "fps"), [(0.01, 30), (0.05, 20)])
def test_pacing_holds_the_rate_or_shows_that_it_cannot(monkeypatch, seconds, fps):
    turn = timing.take_turn(
        Scripted(monkeypatch, itertools.repeat(seconds)), itertools.count(), 2, 0.1, 30
    )
    assert turn.fps == pytest.approx(fps)
    assert turn.milliseconds[:, 0] == pytest.approx(1000 * seconds)


def test_warming_up_lasts_until_times_are_steady(monkeypatch):
    settling = Scripted(monkeypatch, (0.01 + 0.1 * 0.9**n for n in itertools.count()))
    assert timing.warm_up(settling, None, 10)
    assert 1.2 < settling.now < 2.5
    assert not timing.warm_up(
        Scripted(monkeypatch, (0.01 * 1.02**n for n in itertools.count())), None, 2
    )


def test_percentile_intervals_hold_the_truth_even_when_slow_frames_come_in_spells():
    random, held = np.random.default_rng(0), 0
    for _ in range(60):
        times = 10 + random.normal(size=100).repeat(10) + 0.1 * random.normal(size=1000)
        low, high = summarise(np.tile(times[:, None], 4))["latency_intervals"]["latency_ms"]
        held += low <= 10 <= high
    assert held >= 52
    row = summarise(np.tile(np.arange(50.0)[:, None], 4))
    assert (row["latency_ms"], row["latency_p95_ms"], row["latency_p99_ms"]) == (24.5, 46.55, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "turns"), [(QUICK, [0, 1] * 10), (("--soak", "2s"), [0, 0, 1, 1])]
)
def test_models_are_interleaved_except_in_a_soak(cli, monkeypatch, options, turns):
    order = []

    def noting(detector, frames, *_):
        order.append(detector)
        return timing.take_turn(detector, frames, 0, 0, None)

    monkeypatch.setattr(session, "take_turn", noting)
    assert cli("bench", SHIPPED, SHIPPED, *options).code == 0
    assert [int(detector is not order[0]) for detector in order] == turns


def test_a_videos_own_frame_size_and_tiles(cli, tmp_path, field):
    writer = cv2.VideoWriter(
        str(tmp_path / "flight.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (3072, 1024)
    )
    for _ in range(3):
        writer.write(np.tile(field[0], (1, 3, 1)))
    writer.release()
    (row,) = cli("bench", SHIPPED, "--source", "flight.avi", *QUICK, "--json").json
    assert (row["frame_size"], row["tiles"], row["source"]) == ("3072x1024", 4, "flight.avi")
    (tmp_path / "empty.mp4").touch()
    assert cli("bench", SHIPPED, "--source", "empty.mp4").failed_with("empty.mp4 cannot be opened")
    assert cli("bench", SHIPPED, "--source", "gone.mp4").failed_with("gone.mp4 does not exist")


def test_clocks_heat_and_throttling(board, program):
    board({"sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1510400"})
    board(
        {
            "sys/class/devfreq/17000000.gpu/cur_freq": "612000000",
            "sys/class/devfreq/15340000.vic/cur_freq": "729000000",
        }
    )
    for zone, (kind, millidegrees) in enumerate([("PMIC-Die", 100_000), ("tj-thermal", 71_500)]):
        board(
            {
                f"sys/class/thermal/thermal_zone{zone}/{name}": str(v)
                for name, v in (("type", kind), ("temp", millidegrees))
            }
        )
    unknown = conditions.read_state()
    assert (unknown.cpu_mhz, unknown.gpu_mhz, unknown.temperature_c) == (1510.4, 612, 71.5)
    assert conditions.throttling([(unknown, unknown)]) is None

    counter, device = "sys/class/hwmon/hwmon3/oc3_event_cnt", "sys/class/thermal/cooling_device"
    board({counter: "7", f"{device}0/type": "pwm-fan", f"{device}0/cur_state": "3"})
    calm = conditions.read_state()
    assert conditions.throttling([(calm, calm)]) == []
    board({counter: "9", f"{device}1/type": "cpufreq-cpu0", f"{device}1/cur_state": "2"})
    board({"proc/device-tree/model": "Raspberry Pi 4 Model B"})
    program("vcgencmd", "echo throttled=0x60001")
    assert conditions.throttling([(calm, conditions.read_state())]) == [
        "cpufreq-cpu0",
        "over-current",
        "under-voltage",
    ]


def test_fronts_and_the_pick():
    figures = [(2, 0.2, 0.40), (5, 0.1, 0.45), (6, 0.3, 0.44), (40, 0.5, 0.50), (1, None, None)]
    rows = [
        {
            "latency_ms": ms,
            "fps": 1000 / ms,
            "joules_per_frame": j,
            "watts": j and j * 1000 / ms,
            "map50_95": ap,
        }
        for ms, j, ap in figures
    ]
    decide.mark_fronts(rows)
    assert [row["latency_front"] for row in rows] == [True, True, False, True, None]
    assert [row["energy_front"] for row in rows] == [False, True, False, True, None]
    budgets = [{}, {"fps": 30}, {"fps": 300}, {"fps": 30, "watts": 10}]
    assert [decide.pick(rows, decide.Limits(each)) for each in budgets] == [
        rows[3],
        rows[1],
        rows[0],
        None,
    ]
    soak = {"fps": 40, "soak": [{"fps": 50}, {"fps": 25}]}
    assert decide.Limits({"fps": 30}).faults(soak) == ["fps is 25, under 30"]
    assert decide.Limits({"fps": 30}).faults({"fps": 29.98, "paced_fps": 30}) == []


@pytest.mark.slow
def test_limits_and_a_baseline_give_an_exit_code(cli, tmp_path):
    bench = ("bench", SHIPPED, *QUICK)
    run = cli(*bench, "--min-fps", 1e9, "--report", "saved.json", "--json")
    assert run.failed_with("fps is", "under 1e+09")
    (saved,) = json.loads((tmp_path / "saved.json").read_text())
    assert json.loads(run.out) == [saved]

    def against(**changes):
        (tmp_path / "saved.json").write_text(json.dumps([{**saved, **changes}]))
        return cli(*bench, "--baseline", "saved.json")

    assert against(fps=1e-3, latency_ms=1e6).code == 0
    assert against(fps=1e9, map50_95=0.5).failed_with(
        "baseline allows", "map50_95 was not measured"
    )
    assert against(size="64x64").failed_with("no row with the same")
    assert against(fps="fast").failed_with("saved.json does not hold benchmark rows")
    assert cli(*bench, "--report", "out.txt").failed_with(".html, .json or .csv")
    assert cli(*bench, "--baseline", "saved.json", "--report", "saved.json").failed_with(
        "is an input"
    )
    assert cli(*bench, "--pick").failed_with("labelled photos")


@pytest.mark.slow
def test_a_sweep_picks_a_row_that_its_command_makes_again(cli, tmp_path, fields):
    options = ("--sizes", "128,512", "--precisions", "fp32,fp16", "--data", fields, *QUICK)
    run = cli(
        "bench", SHIPPED, *options, "--pick", "--min-fps", 0.1, "--json", "--report", "a.json"
    )
    assert [(row["size"], row["picked"]) for row in run.json] == [
        ("128x128", False),
        ("512x512", True),
    ]
    assert run.err.count("is left out: The cpu target has no precision 'fp16'") == 2
    assert cli(*shlex.split(run.json[1]["export_command"])[1:], "-o", "best.edgedet").code == 0
    again = cli(
        "bench", "best.edgedet", "--data", fields, *QUICK, "--include", "a.json", "--json"
    ).json
    assert [row["map50_95"] for row in again] == [run.json[n]["map50_95"] for n in (1, 0, 1)]


@pytest.mark.slow
def test_the_reports_of_a_soak_keep_names_as_text_and_the_page_shows_in_chromium(
    cli, tmp_path, fields, tegrastats
):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    name = '=<img src=x onerror="document.title=1">$\\x$.edgedet'
    bundle = read_bundle(locate(SHIPPED))  # at a low threshold, so that INT8 and float disagree
    write_bundle(
        tmp_path / name, replace(bundle, settings=replace(bundle.settings, confidence=0.01))
    )
    tegrastats("load")
    options = (
        "--power",
        "--soak",
        "5s",
        "--data",
        fields,
        "--report",
        "a.html",
        "--report",
        "a.csv",
    )
    assert "temperature_c" in cli("bench", name, "lsm-yolo-tpu.wheat", *options).out
    rows = list(csv.DictReader((tmp_path / "a.csv").open()))
    assert [row["model"] for row in rows] == [f"'{name}"] * 2 + ["lsm-yolo-tpu.wheat"] * 2
    assert all(float(row["soak.watts"]) > 5 for row in rows)

    page = (tmp_path / "a.html").read_text()
    assert all(
        link.startswith("data:") for link in re.findall(r'<\w[^<>]* (?:src|href)="(.{5})', page)
    )
    probe = "onload = () => document.title = [...document.images].map(i => i.naturalWidth > 0)"
    report = f"<script>{probe}</script>"
    (tmp_path / "probed.html").write_text(report + page)  # ahead of the policy that bars scripts
    flags = """--headless --dump-dom --disable-gpu --disable-quic --no-first-run --disable-sync
        --disable-background-networking --disable-component-update""".split()  # noqa: SIM905
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run(
        [chromium, *flags, (tmp_path / "probed.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=90,
    ).stdout
    assert re.search("<title>(.*?)</title>", shown)[1] == ",".join(["true"] * 7), (
        "4 plots, 3 frames"
    )
    assert all(
        words in shown for words in ("=&lt;img src=x", "not measured here", "agree on every box")
    )


def test_a_missing_report_extra_is_named_before_timing(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    for module in ("edgedet.bench.report.page", "edgedet.pages"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    assert cli("bench", SHIPPED, "--seconds", 999, "--report", "a.html").failed_with(".[report]")


@pytest.mark.parametrize(
    ("target", "precision", "gain"),
    [
        ("cpu", "int8", 300),
        ("orin-nano", "int8", 300),
        ("orin-nano", "fp16", 1e6),
        ("coral", "int8", 300),
    ],
)
def test_parity_finds_the_layer_where_the_error_enters(
    cli, tmp_path, fields, target, precision, gain
):
    """One channel is made huge and the next conv undoes it: equal in float, but hard to round."""
    model = load_weights(locate(SHIPPED, trainable=True))
    block = model.network.stages[1][1]
    loudest = block.enter.norm.bias.argmax()
    block.enter.norm.weight.data[loudest] *= gain
    block.enter.norm.bias.data[loudest] *= gain
    block.leave.conv.weight.data[:, loudest] /= gain
    save_weights(tmp_path / "odd.safetensors", model)
    options = (
        "odd.safetensors",
        "--target",
        target,
        "--precision",
        precision,
        "--data",
        fields / "images/rendered_0001.jpg",
    )
    rows = cli("parity", *options, "--json").json
    first = next(row for row in rows if row["error"] is None or row["added"] > 0.1)
    assert first["layer"].startswith("stages.1/stages.1.1/")
    assert "stages.1/stages.1.1/" in cli("parity", *options).out.splitlines()[-1]


def test_a_new_process_imports_nothing_from_the_working_folder(cli, tmp_path):
    for module in ("numpy", "runpy"):
        (tmp_path / f"{module}.py").write_text("open('sprung', 'w')")
    (row,) = cli("bench", "edgedet-n.wheat", "--seconds", 0.01, "--json").json
    assert (row["cold_start_s"] > 0, (tmp_path / "sprung").exists()) == (True, False)
