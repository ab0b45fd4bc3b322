"""`edgedet export`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Optional

import typer

from edgedet import jetson
from edgedet.cli.options import DEVICE
from edgedet.errors import EdgedetError, is_installed, needs_extra
from edgedet.files import check_writable, write_atomically
from edgedet.locate import BUNDLE_SUFFIX, is_bundle, locate
from edgedet.settings import parse_size
from edgedet.zoo import default_model, shipped_weights

if TYPE_CHECKING:
    from edgedet.bundle import Bundle

_ENGINE_SUFFIX = ".engine"


def command(
    model: Optional[str] = typer.Argument(
        None,
        help="Shipped weights, a run, a bundle, or an Ultralytics .pt or .onnx. "
        "Default: lsm-yolo.wheat, or for coral lsm-yolo-tpu.wheat.",
    ),
    target: Optional[str] = typer.Option(
        None,
        help="cpu, orin-nano, xavier-nx or coral. Default: a bundle's own, this Jetson or cpu.",
    ),
    size: Optional[str] = typer.Option(None, help="Input size, such as 640 or 640x384."),
    precision: Optional[str] = typer.Option(
        None,
        help="fp32, fp16 or int8. Default: fp16 for a Jetson; for cpu, the fastest that passes.",
    ),
    data: Optional[Path] = typer.Option(
        None, help="Photos, labelled or not, or a video, to calibrate and check on."
    ),
    output: Optional[Path] = typer.Option(
        None,
        "--output",
        "-o",
        help="The bundle or, on a board, a plain .engine. Default: MODEL-TARGET.edgedet.",
    ),
    device: Optional[str] = DEVICE,
    max_map_loss: Optional[float] = typer.Option(
        None, min=0, help="Allowed loss in mAP50-95 points. Default: FP32 0.1, FP16 0.3, INT8 1."
    ),
    max_count_bias: float = typer.Option(2, min=0, help="Allowed change in count, in percent."),
    min_box_f1: float = typer.Option(0.95, min=0, max=1, help="Agreement needed without labels."),
) -> None:
    """Export a model as one bundle, if it still detects the same things."""
    from edgedet.bundle import read_bundle, write_bundle

    model = model or default_model(target)
    path, input_size = locate(model), parse_size(size) if size else None
    bundle, board = read_bundle(path) if is_bundle(path) else None, jetson.find_board()
    target = target or jetson.default_target(bundle.target if bundle else "cpu")
    output = output or Path(f"{_short_name(model)}-{target}{BUNDLE_SUFFIX}")
    wants_engine = output.suffix.lower() == _ENGINE_SUFFIX
    _check_output(output, target, wants_engine)

    # A board's bundle that is already what was asked for needs only building or compiling.
    ready = bundle and bundle.target == target != "cpu"
    if bundle and ready and precision is None:
        precision = bundle.precision
    if not bundle or not ready or input_size or data or precision != bundle.precision:
        with needs_extra("export", "Exporting"):
            from edgedet.export.exporter import export
            from edgedet.export.parity import Tolerance
            from edgedet.export.report import ParityReport

        limits = Tolerance(max_map_loss, max_count_bias / 100, min_box_f1)
        bundle = export(
            path, target=target, size=input_size, precision=precision, data=data, tolerance=limits
        )
        report = ParityReport.from_json(bundle.parity)
        print(*report.lines(bundle.scheme, traced=not is_bundle(path)), sep="\n")

    if bundle.backend == "tensorrt" and (board or wants_engine):
        _build_engine(bundle, device or "cuda", output if wants_engine else None)
    elif bundle.backend == "tensorrt":
        print("The engine itself is unchecked until its self-test on the board: `edgedet doctor`.")
    elif bundle.backend == "tflite":
        bundle = _compile(bundle, output)
    if not wants_engine:
        write_bundle(output, bundle)
    width, height = bundle.settings.size
    print(f"Wrote {output}: {bundle.precision.upper()} for {target} at {width}x{height}.")


def _check_output(output: Path, target: str, wants_engine: bool) -> None:
    if output.is_dir() or not (wants_engine or is_bundle(output)):
        raise EdgedetError(
            f"{output} cannot be a bundle. Give -o a file ending in {BUNDLE_SUFFIX} "
            f"or, on a board, {_ENGINE_SUFFIX}."
        )
    if wants_engine and target in ("cpu", "coral"):
        raise EdgedetError(f"{output} would be a TensorRT engine. Give --target a Jetson.")
    if wants_engine and not (jetson.find_board() or is_installed("tensorrt")):
        raise EdgedetError(
            f"{output} must be built on the GPU that will run it, and there is no TensorRT here. "
            f"Export a {BUNDLE_SUFFIX} bundle, copy it to the board, and export that there."
        )
    check_writable(output)


def _build_engine(bundle: "Bundle", device: str, plain: Optional[Path]) -> None:
    from edgedet.runtime.backends.devices import choose_device
    from edgedet.runtime.backends.tensorrt.engines import open_engine
    from edgedet.runtime.backends.tensorrt.plugin import LIBRARY

    if choose_device(bundle, device) == "cpu":
        raise EdgedetError("An engine cannot be built for the CPU. Leave --device out.")
    engine = open_engine(bundle, device, retry=True)
    engine.close()
    print(f"The engine passed its self-test on {device}.")
    if plain and engine.plugin_library:
        library = plain.with_name(LIBRARY)
        write_atomically(library, engine.plugin_library.read_bytes())
        print(f"Wrote {library}, which must be loaded first, as with `trtexec --plugins`.")
    if plain:
        write_atomically(plain, engine.plan)


def _compile(bundle: "Bundle", output: Path) -> "Bundle":
    from edgedet.bundle import COMPILER_LOG
    from edgedet.export.tflite.compiler import PROGRAM, compile_if_possible, parse_report

    bundle = compile_if_possible(bundle)
    if COMPILER_LOG in bundle.members:
        print(parse_report(bundle.members[COMPILER_LOG].decode()).summary())
    else:
        name = shlex.quote(str(output))
        print(
            f"The bundle is UNCOMPILED, since {PROGRAM} is not installed: only a CPU can run it. "
            f"On x86-64 Linux with the compiler, finish it with: edgedet export {name} -o {name}"
        )
    return bundle


def _short_name(model: str) -> str:
    path = Path(model).resolve()
    return path.name if model in shipped_weights() or path.is_dir() else path.stem
