"""`edgedet bench`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, List, Optional

import typer

from edgedet.cli.options import DEVICE, TILE, comma_list
from edgedet.cli.printing import print_json, print_table
from edgedet.durations import parse_duration
from edgedet.errors import EdgedetError
from edgedet.files import check_writable, write_atomically
from edgedet.locate import BUNDLE_SUFFIX
from edgedet.settings import parse_size

if TYPE_CHECKING:
    from edgedet.bench.outcome import Outcome

log = logging.getLogger(__name__)

_SECONDS, _SECONDS_WITH_POWER = 3.0, 10.0


def command(
    models: Optional[List[str]] = typer.Argument(None, help="Default: the bundles in this folder."),
    data: Optional[Path] = typer.Option(
        None, help="Photos to time on; labels add accuracy. Default: rendered 1024 px scenes."
    ),
    source: Optional[str] = typer.Option(
        None, help="A video, camera or stream to take frames from."
    ),
    seconds: Optional[float] = typer.Option(
        None, min=0, help="Timed seconds for each model. Default: 3, or 10 with power."
    ),
    fps: Optional[float] = typer.Option(None, min=0.1, help="Pace the frames, as a camera does."),
    soak: Optional[str] = typer.Option(
        None, help="Run each model unbroken for so long, such as 30m."
    ),
    power: bool = typer.Option(False, "--power", help="Measure watts and joules a frame."),
    meter: Optional[str] = typer.Option(
        None, help="tegrastats, hwmon, nvml or rapl. Default: the first that works."
    ),
    meter_command: Optional[str] = typer.Option(None, help="A program that keeps printing watts."),
    meter_log: Optional[Path] = typer.Option(None, help="A file to which a meter is adding watts."),
    sizes: Optional[str] = typer.Option(None, help="Sweep these input sizes, such as 384,512."),
    precisions: Optional[str] = typer.Option(None, help="Sweep these, such as fp16,int8."),
    min_fps: Optional[float] = typer.Option(None, help="A limit; missing one gives exit code 1."),
    max_latency: Optional[float] = typer.Option(None, help="A limit on p95, in milliseconds."),
    max_watts: Optional[float] = typer.Option(None, help="A limit."),
    max_joules: Optional[float] = typer.Option(None, help="A limit, for a frame."),
    min_map50: Optional[float] = typer.Option(None, help="A limit."),
    max_count_error: Optional[float] = typer.Option(None, help="A limit, in objects a photo."),
    pick: bool = typer.Option(False, "--pick", help="Pick the most accurate within the limits."),
    include: Optional[List[Path]] = typer.Option(
        None, help="Saved rows to show and pick from too, as from another power mode."
    ),
    baseline: Optional[Path] = typer.Option(
        None, help="Saved rows; doing worse gives exit code 1."
    ),
    slack: float = typer.Option(10, min=0, help="The percentage by which it may do worse."),
    threads: Optional[int] = typer.Option(None, help="CPU threads. Default: one for each core."),
    tile: Optional[bool] = TILE,
    device: Optional[str] = DEVICE,
    reports: Optional[List[Path]] = typer.Option(
        None, "--report", help="A .html, .json or .csv file to write. Repeatable."
    ),
    as_json: bool = typer.Option(False, "--json", help="Print JSON."),
) -> None:
    """Measure FPS, latency, power and accuracy, from a decoded frame to boxes."""
    from edgedet.bench.benchmark import Question, benchmark
    from edgedet.bench.decide import Limits, read_rows
    from edgedet.bench.power import MeterChoice
    from edgedet.bench.report import writer_for
    from edgedet.bench.session import Plan

    writers = {path: writer_for(path) for path in reports or []}
    for path in writers:
        check_writable(path)
        if any(
            path.exists() and path.samefile(given)
            for given in filter(None, [baseline, meter_log])
            if given.exists()
        ):
            raise EdgedetError(
                f"{path} is an input, and the report would replace it. Name another."
            )
    bounds = {
        "fps": min_fps,
        "latency_p95_ms": max_latency,
        "watts": max_watts,
        "joules_per_frame": max_joules,
        "map50": min_map50,
        "count_mae": max_count_error,
    }
    question = Question(
        models or _bundles_here(),
        data,
        source,
        [parse_size(size) for size in comma_list(sizes)],
        comma_list(precisions),
        Limits({key: bound for key, bound in bounds.items() if bound is not None}),
        pick,
        [row for path in include or [] for row in read_rows(path)],
        read_rows(baseline) if baseline else (),
        slack / 100,
        compare_frames=any(path.suffix.lower() == ".html" for path in writers),
    )
    metered = power or any(
        x is not None for x in (meter, meter_command, meter_log, max_watts, max_joules)
    )
    if soak:
        seconds = parse_duration(soak)
    elif seconds is None:
        seconds = _SECONDS_WITH_POWER if metered else _SECONDS
    choice = MeterChoice(meter, meter_command, meter_log) if metered else None
    options = {"threads": threads, "tile": tile, "device": device}
    outcome = benchmark(question, Plan(seconds, fps, bool(soak), choice, options))

    _show(outcome, as_json)
    for path, write in writers.items():
        write_atomically(path, write(outcome).encode(errors="backslashreplace"))
        log.info("Wrote %s.", path)
    if outcome.failures:
        raise EdgedetError(".\n".join(outcome.failures) + ".")


def _bundles_here() -> List[str]:
    names = sorted(str(path) for path in Path().glob(f"[!.]*{BUNDLE_SUFFIX}"))
    if not names:
        raise EdgedetError(
            f"There is no {BUNDLE_SUFFIX} bundle in {Path.cwd()}. Run `edgedet export`, "
            "or name a model such as edgedet-n.wheat."
        )
    return names


def _show(outcome: "Outcome", as_json: bool) -> None:
    from edgedet.bench.decide import label

    if as_json:
        print_json(outcome.rows)
        log.info("%s", "\n".join(outcome.remarks()))
        return
    for _, rows in outcome.tables():
        print_table(rows, {key: "" if key == "model" else "s" for key in rows[0]})
        print()
    for row in outcome.rows:
        if row.get("soak"):
            spells = row["soak"][:: -max(1, len(row["soak"]) // 12)][::-1]
            columns = {"seconds": ".0f", "fps": ".1f", "watts": ".2f", "temperature_c": ".1f"}
            print_table(
                [{"model": label(row), **spell} for spell in spells], {"model": "", **columns}
            )
            print()
    print(*outcome.remarks(), sep="\n")
