"""`edgedet board-test`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any, Dict, List, Optional

import typer

from edgedet import jetson, zoo
from edgedet.errors import EdgedetError, needs_extra
from edgedet.files import write_atomically
from edgedet.locate import locate


class _Collector(logging.Handler):
    def __init__(self, lines: List[str]) -> None:
        super().__init__()
        self._lines = lines

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(record.getMessage())


def command(
    models: Optional[List[str]] = typer.Argument(None, help="Default: all shipped weights."),
    output: Path = typer.Option(
        Path("edgedet-board-test.json"), "--output", "-o", help="The result file."
    ),
) -> None:
    """Run every hardware test on this Jetson, and write a result file to send back."""
    from edgedet.doctor.checkup import check_up

    with needs_extra("jetson", "Testing a board"):
        from edgedet.doctor.board_test import run_board_test

    paths = {model: locate(model) for model in models or zoo.shipped_weights()}
    result: Dict[str, Any] = {"finished": False, "machine": [], "tests": [], "log": []}
    logging.getLogger("edgedet").addHandler(_Collector(result["log"]))

    def save() -> None:
        """After each test, since a faulty driver can take the process down."""
        text = json.dumps(result, indent=2).replace(f"{Path.home()}/", "~/")
        write_atomically(output, text.encode())

    findings = {finding.check: finding for finding in check_up()}
    result["machine"] = [asdict(finding) for finding in findings.values()]
    save()
    for needed in ("TensorRT", "CUDA"):
        if findings[needed].status != "ok":
            raise EdgedetError(
                f"No test can run ({needed}: {findings[needed].detail}). Run this on a Jetson "
                f"that passes `edgedet doctor`. What was found is in {output}."
            )
    board = jetson.find_board()
    for model, path in paths.items():
        for test in run_board_test(path, board.target if board else "orin-nano"):
            result["tests"].append({"model": model, **test})
            save()
    result["finished"] = True
    save()
    failed = sum(bool(test["faults"]) for test in result["tests"])
    if failed:
        raise EdgedetError(f"{failed} of {len(result['tests'])} tests failed. Send us {output}.")
    print(f"All {len(result['tests'])} tests passed. Please send us {output}.")
