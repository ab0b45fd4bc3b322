"""`edgedet bench` from start to finish."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from edgedet.bench import decide, entrants
from edgedet.bench.decide import Limits, Row
from edgedet.bench.frames import gather_frames
from edgedet.bench.outcome import Outcome
from edgedet.bench.rows import make_row
from edgedet.bench.session import Plan, measure
from edgedet.data.formats import find_dataset
from edgedet.errors import EdgedetError


@dataclass(frozen=True)
class Question:
    models: Sequence[str]
    data: Path | None = None
    source: str | None = None
    sizes: Sequence[tuple[int, int]] = ()
    precisions: Sequence[str] = ()
    limits: Limits = field(default_factory=lambda: Limits({}))
    pick: bool = False
    """The limits are then a budget, which only the row picked must keep."""
    included: Sequence[Row] = ()
    """From earlier runs, as in other power modes."""
    baseline: Sequence[Row] = ()
    slack: float = 0.1
    compare_frames: bool = False


def benchmark(question: Question, plan: Plan) -> Outcome:
    data = question.data
    dataset = find_dataset(data) if data else None
    if question.pick and not dataset:
        raise EdgedetError("--pick goes by accuracy. Give --data with labelled photos.")
    frames, outcome = gather_frames(question.source, data, dataset), Outcome()
    with tempfile.TemporaryDirectory(prefix="edgedet-") as folder:
        scratch = Path(folder)
        if question.sizes or question.precisions:
            grid = question.models, question.sizes, question.precisions
            chosen = list(entrants.swept(*grid, data, scratch, outcome.notes))
        else:
            chosen = entrants.as_given(question.models, scratch)
        if not chosen:
            raise EdgedetError("Every export of the sweep failed; see above.")
        runs, power = measure(chosen, frames.images, plan, scratch)
        outcome.rows = [make_row(run, plan, power, dataset, frames.name) for run in runs]
        if question.compare_frames:
            from edgedet.bench.report.disagreement import worst_frames

            outcome.disagreements = [
                worst_frames(run.entrant.bundle, plan.options, frames, dataset) for run in runs
            ]
    _judge(outcome, question)
    return outcome


def _judge(outcome: Outcome, question: Question) -> None:
    measured = outcome.rows
    outcome.rows = rows = [*measured, *question.included]
    decide.mark_fronts(rows)
    best = decide.pick(rows, question.limits) if question.pick else None
    for row in rows:
        row["faults"] = question.limits.faults(row)
        row["picked"] = row is best if question.pick else None
    for row in measured:
        worse = (
            decide.regressions(row, question.baseline, question.slack) if question.baseline else []
        )
        failing = worse if question.pick else row["faults"] + worse
        outcome.failures += [f"{decide.label(row)}: {fault}" for fault in failing]
        row["faults"] += worse
    if question.pick and best is None:
        outcome.failures.append("No row is within the budget")
