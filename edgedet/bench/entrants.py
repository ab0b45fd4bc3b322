"""The bundles to measure: those given, or each model exported at each size and precision."""

from __future__ import annotations

import itertools
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from edgedet import jetson
from edgedet.bundle import read_bundle, write_bundle
from edgedet.errors import EdgedetError, check_choice, needs_extra
from edgedet.locate import is_bundle, locate
from edgedet.runtime.detector import open_bundle

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entrant:
    model: str
    bundle: Path
    export_command: str | None = None
    """For one that a sweep made, what makes it again."""


def as_given(models: Sequence[str], scratch: Path) -> list[Entrant]:
    entrants = []
    for number, model in enumerate(models):
        path = locate(model)
        if not is_bundle(path):
            path = scratch / f"{number}.edgedet"
            write_bundle(path, open_bundle(model))
        entrants.append(Entrant(model, path))
    return entrants


def swept(
    models: Sequence[str],
    sizes: Sequence[tuple[int, int] | None],
    precisions: Sequence[str],
    data: Path | None,
    scratch: Path,
    left_out: list[str],
) -> Iterator[Entrant]:
    """For this board, or each bundle's own target. `left_out` gets those that fail the gate."""
    with needs_extra("export", "A sweep"):
        from edgedet.export.exporter import export
        from edgedet.export.profile import load_profile

    for precision in precisions:
        check_choice("precision", precision, ("fp32", "fp16", "int8"))
    numbers = itertools.count()
    for model, path in [(model, locate(model)) for model in models]:
        target = jetson.default_target(read_bundle(path).target if is_bundle(path) else "cpu")
        for size, precision in itertools.product(
            sizes or [None], precisions or load_profile(target).precisions
        ):
            words = ["edgedet", "export", model, "--target", target, "--precision", precision]
            words += ["--size", "{}x{}".format(*size)] if size else []
            command = shlex.join([*words, "--data", str(data)] if data else words)
            log.info("%s", command)
            try:
                bundle = export(path, target=target, size=size, precision=precision, data=data)
                if bundle.backend == "tflite":
                    from edgedet.export.tflite.compiler import compile_if_possible

                    bundle = compile_if_possible(bundle)
            except EdgedetError as error:
                left_out.append(f"`{command}` is left out: {error}")
                log.warning("%s", left_out[-1])
                continue
            file = scratch / f"{next(numbers)}.edgedet"
            write_bundle(file, bundle)
            yield Entrant(model, file, command)
