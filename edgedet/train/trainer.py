"""A training run from start to finish."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import torch

from edgedet.data.dataset import Dataset, Photo
from edgedet.data.formats import read_dataset
from edgedet.data.rendered import write_fields
from edgedet.errors import EdgedetError
from edgedet.parallel import map_ahead
from edgedet.sources.images import read_image
from edgedet.train.allocator import keep_freed_memory
from edgedet.train.batches import CropBatches
from edgedet.train.budget import Budget
from edgedet.train.learner import Learner
from edgedet.train.loop import Loop
from edgedet.train.pair import paired_threads
from edgedet.train.request import Request
from edgedet.train.run import RunFolder
from edgedet.train.start import Start, prepare
from edgedet.train.teacher import Teacher
from edgedet.train.team import Team, joined

log = logging.getLogger(__name__)

# Clear of the low seeds that the demo and the tests render.
_FIRST_RENDERED_SEED = 1000


def train(
    request: Request,
    data: Path,
    output: Path,
    *,
    budget: Budget | None = None,
    device: str | None = None,
) -> dict[str, float] | None:
    """Train, or resume the same run in `output`.

    Returns the saved weights' validation scores; under torchrun, to the first process only.
    """
    started = time.monotonic()
    keep_freed_memory()
    with joined(device) as (team, own_device):
        torch.manual_seed(request.seed)
        folder = RunFolder(output)
        start = prepare(request, read_dataset(data), folder.record())
        dataset, recipe = start.dataset, start.recipe
        teacher = (
            Teacher(request.teacher, dataset.class_names, own_device) if request.teacher else None
        )
        _announce(start, team, own_device)
        if team.leads:  # a damaged photo should stop the run now, not at the first validation
            for _ in map_ahead(read_image, [photo.path for photo in dataset.validation]):
                pass

        with folder.claimed(_record(request, start, data)) if team.leads else nullcontext():
            team.leaders(None)  # the others touch nothing until the folder is this run's
            with (
                _scratch_folder(output, team) as scratch,
                paired_threads(recipe, team, own_device) as threads,
            ):
                photos = dataset.train + _rendered_photos(
                    dataset, recipe.rendered_share, scratch, team
                )
                batches = CropBatches(photos, start.geometry, recipe, scratch, request.seed, team)
                learner = Learner(
                    start.model.network,
                    recipe,
                    own_device,
                    teacher=teacher,
                    team=team,
                    threads=threads,
                )
                budget = budget or Budget.parse(None, recipe.epochs or None)
                return Loop(start, learner, batches, folder, budget, team, threads).run(started)


def _announce(start: Start, team: Team, device: torch.device) -> None:
    geometry, (width, height) = start.geometry, start.geometry.size
    where = f"{team.size} processes ({device.type})" if team.size > 1 else device
    view = "on whole photos"
    if geometry.scale:
        view = f"{geometry.scale:.3g} network pixels per photo pixel, on {geometry.crop} px crops"
    log.info("%s\n%s", start.dataset.summary(), start.dataset.details())
    name = start.model.settings.architecture
    log.info("Training %s on %s at %dx%d, %s.", name, where, width, height, view)


def _record(request: Request, start: Start, data: Path) -> dict[str, object]:
    dataset = start.dataset
    digest = hashlib.sha256(ascii((dataset.class_names, len(dataset.train))).encode())
    for photo in dataset.train + dataset.validation:
        digest.update(photo.xyxy.tobytes() + photo.class_id.astype("<i8").tobytes())
    record = {
        **asdict(request),
        "architecture": start.model.settings.architecture,
        "options": start.model.options,
        "data": str(data.absolute()),
        "labels": digest.hexdigest(),
        "size": start.geometry.size,
    }
    return json.loads(json.dumps(record))  # as it will be read back


def _rendered_photos(dataset: Dataset, share: float, scratch: Path, team: Team) -> list[Photo]:
    count = round(share * len(dataset.train))
    if not count:
        return []
    if len(dataset.class_names) > 1:
        raise EdgedetError(
            f"This recipe adds rendered wheat, but {dataset.path} has several classes. "
            "Leave out --recipe."
        )
    with team.once_a_machine() as is_own_job:
        if is_own_job:
            write_fields(
                scratch / "rendered", range(_FIRST_RENDERED_SEED, _FIRST_RENDERED_SEED + count)
            )
    return read_dataset(scratch / "rendered").train


@contextmanager
def _scratch_folder(output: Path, team: Team) -> Iterator[Path]:
    """Has a fixed name, so that a resumed run clears what a killed one left."""
    scratch = output / f".edgedet-cache-{team.machine}"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
    finally:
        if team.rank_on_machine == 0:
            shutil.rmtree(scratch, ignore_errors=True)
