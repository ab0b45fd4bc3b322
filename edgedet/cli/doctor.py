"""`edgedet doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Optional

import typer

from edgedet.cli.options import DEVICE
from edgedet.cli.printing import print_json
from edgedet.errors import EdgedetError


def command(
    model: Optional[str] = typer.Argument(None, help="A bundle to build, self-test and cache."),
    source: Optional[str] = typer.Option(None, help="A camera, URL or pipeline to try."),
    output: Optional[Path] = typer.Option(
        None, "--output", "-o", help="Where the flight will be recorded. Default: here."
    ),
    device: Optional[str] = DEVICE,
    as_json: bool = typer.Option(False, "--json", help="Print JSON."),
) -> None:
    """Check this machine, with a remedy for each fault. Run it with your bundle before a flight."""
    from edgedet.doctor.checkup import check_up

    findings = []
    for finding in check_up(model, device, source, output):
        findings.append(finding)
        if not as_json:
            print(f"{finding.status:8} {finding.check:14} {finding.detail}", flush=True)
            if finding.remedy:
                print(f"{'':23} {finding.remedy}", flush=True)
    if as_json:
        print_json([asdict(finding) for finding in findings])
    faults = [finding.check for finding in findings if finding.status == "fault"]
    if faults:
        raise EdgedetError(f"Not fit to fly: {', '.join(faults)}. The remedies are printed above.")
