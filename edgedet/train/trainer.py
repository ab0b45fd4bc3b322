"""A training run from start to finish."""

from __future__ import annotations

import hashlib
import itertools
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import torch

from edgedet.data.dataset import Dataset, Photo
from edgedet.data.formats import read_dataset
from edgedet.data.rendered import write_fields
from edgedet.errors import EdgedetError
from edgedet.metrics.scores import SCORING_CONFIDENCE, best_counting_confidence, score
from edgedet.models.weights import save_weights
from edgedet.parallel import map_ahead
from edgedet.progress import progress
from edgedet.runtime.pipeline import Pipeline
from edgedet.sources.images import read_image
from edgedet.train.allocator import keep_freed_memory
from edgedet.train.batches import Batch, CropBatches
from edgedet.train.budget import Budget
from edgedet.train.learner import Learner
from edgedet.train.run import Position, RunFolder
from edgedet.train.start import Start, prepare

log = logging.getLogger(__name__)

_VALIDATIONS = 10
_VALIDATION_TIME_SHARE = 0.1
_CHECKPOINT_EVERY_SECONDS = 10
# Clear of the low seeds that the demo and the tests render.
_FIRST_RENDERED_SEED = 1000


def train(
    model: str,
    data: Path,
    output: Path,
    *,
    budget: Budget,
    size: tuple[int, int] | None = None,
    recipe: str = "default",
    device: str | None = None,
    seed: int = 0,
    for_tpu: bool = False,
) -> dict[str, float]:
    """Train, or resume the same run in `output`. Returns the saved weights' validation scores."""
    started = time.monotonic()
    chosen_device = _choose_device(device)
    keep_freed_memory()
    dataset = _read_training_data(data)
    torch.manual_seed(seed)
    start = prepare(model, dataset, size, recipe, for_tpu)
    geometry = start.geometry
    log.info(
        "Training %s on %s at %dx%d, %.3g network pixels per photo pixel, on %d px crops.",
        *(
            start.model.settings.architecture,
            chosen_device,
            *geometry.size,
            geometry.scale,
            geometry.crop,
        ),
    )
    request = {
        "model": model,
        "architecture": start.model.settings.architecture,
        "data": str(data.absolute()),
        "labels": _fingerprint(dataset),
        "size": list(geometry.size),
        "recipe": recipe,
        "seed": seed,
    }
    folder = RunFolder(output)
    with folder.claimed(request), _scratch_folder(output) as scratch:
        photos = dataset.train + _rendered_photos(dataset, start.recipe.rendered_share, scratch)
        batches = CropBatches(photos, geometry, start.recipe, scratch, seed)
        loop = _Loop(start, dataset.validation, batches, folder, chosen_device, budget)
        return loop.run(started)


class _Loop:
    def __init__(
        self,
        start: Start,
        validation: list[Photo],
        batches: CropBatches,
        folder: RunFolder,
        device: torch.device,
        budget: Budget,
    ) -> None:
        self._learner = Learner(start.model.network, start.recipe, device)
        self._model = replace(start.model, network=self._learner.average)
        self._validation, self._batches, self._folder = validation, batches, folder
        self._device, self._budget = device, budget
        self._position = Position()
        self._loss = 0.0
        self._validation_seconds = 0.0
        saved = folder.load()
        if saved:
            self._learner.restore(saved[0])
            self._position = saved[1]
            log.info("Resuming %s at step %d.", folder.path, self._position.step)
        else:  # from here on the folder is known to be this run's
            folder.save(self._learner.state(), self._position)

    def run(self, started: float) -> dict[str, float]:
        position = self._position
        started -= position.seconds
        saved_at = position.seconds
        with progress("Training") as report:
            for batch in self._remaining_batches():
                if position.step and self._progress() >= 1:
                    break
                loss = self._learner.learn(batch, position.step, self._progress())
                self._loss += (loss - self._loss) * (0.05 if self._loss else 1)
                position.step += 1
                position.seconds = time.monotonic() - started
                report(self._progress(), f"epoch {self._epochs():.1f}, loss {self._loss:.3f}")
                if self._validation_is_due():
                    self._validate()
                elif position.seconds - saved_at >= _CHECKPOINT_EVERY_SECONDS:
                    self._folder.save(self._learner.state(), position)
                    saved_at = position.seconds
        if not position.history or position.history[-1]["step"] < position.step:
            self._validate()
        return position.best

    def _remaining_batches(self) -> Iterator[Batch]:
        on_gpu = self._device.type == "cuda"
        yield from torch.utils.data.DataLoader(
            self._batches,
            batch_size=None,
            sampler=itertools.count(self._position.step),
            num_workers=min(torch.get_num_threads(), 16) if on_gpu else 0,
            pin_memory=on_gpu,
        )

    def _epochs(self) -> float:
        return self._position.step / self._batches.steps_per_epoch

    def _progress(self) -> float:
        return self._budget.progress(self._position.seconds, self._epochs())

    def _validation_is_due(self) -> bool:
        last = (self._position.history or [{"seconds": 0.0, "epoch": 0.0}])[-1]
        advance = self._progress() - self._budget.progress(last["seconds"], last["epoch"])
        waited = self._position.seconds - last["seconds"]
        affordable = self._validation_seconds <= _VALIDATION_TIME_SHARE * waited
        return advance >= 1 / _VALIDATIONS and affordable

    def _validate(self) -> None:
        started = time.monotonic()
        position, settings = self._position, self._model.settings
        detect = Pipeline(self._model, settings, confidence=SCORING_CONFIDENCE)
        results = [detect(read_image(photo.path)) for photo in self._validation]
        confidence = best_counting_confidence(self._validation, results)
        scores = asdict(score(self._validation, results, confidence))
        row = {
            "step": position.step,
            "epoch": self._epochs(),
            "seconds": position.seconds,
            "loss": self._loss,
            **{name: scores[name] for name in ("map50", "map50_95", "count_mae", "confidence")},
        }
        position.history.append(row)
        # The checkpoint goes last: a kill in between then costs a repeat, never the weights.
        if position.best is row:
            tuned = replace(self._model, settings=replace(settings, confidence=confidence))
            save_weights(self._folder.weights, tuned)
        self._folder.save(self._learner.state(), position)
        self._validation_seconds = time.monotonic() - started
        log.info(
            "Epoch %.1f: AP50 %.3f, AP50-95 %.3f, count error %.2f a photo.",
            *(row["epoch"], row["map50"], row["map50_95"], row["count_mae"]),
        )


def _choose_device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cuda", *gpus, "cpu"] if gpus else ["cpu"]
    if name is not None and name not in available:
        raise EdgedetError(f"PyTorch has no device '{name}' here. Use: {', '.join(available)}.")
    return torch.device(name or available[0])


def _read_training_data(data: Path) -> Dataset:
    dataset = read_dataset(data).with_validation()
    for split, photos in (("training", dataset.train), ("validation", dataset.validation)):
        if not any(len(photo.xyxy) for photo in photos):
            raise EdgedetError(
                f"{data} has no boxes in its {split} split. Label some photos there."
            )
    log.info("%s", dataset.summary())
    # A damaged photo should stop the run now, not at the first validation.
    for _ in map_ahead(read_image, [photo.path for photo in dataset.validation]):
        pass
    return dataset


def _fingerprint(dataset: Dataset) -> str:
    digest = hashlib.sha256(ascii((dataset.class_names, len(dataset.train))).encode())
    for photo in dataset.train + dataset.validation:
        digest.update(photo.xyxy.tobytes() + photo.class_id.astype("<i8").tobytes())
    return digest.hexdigest()


def _rendered_photos(dataset: Dataset, share: float, scratch: Path) -> list[Photo]:
    count = round(share * len(dataset.train))
    if not count:
        return []
    if len(dataset.class_names) > 1:
        raise EdgedetError(
            f"This recipe adds rendered wheat, but {dataset.path} has several classes. "
            "Leave out --recipe."
        )
    write_fields(scratch / "rendered", range(_FIRST_RENDERED_SEED, _FIRST_RENDERED_SEED + count))
    return read_dataset(scratch / "rendered").train


@contextmanager
def _scratch_folder(output: Path) -> Iterator[Path]:
    """Has a fixed name, so that a resumed run clears what a killed one left."""
    scratch = output / ".edgedet-cache"
    scratch.mkdir(exist_ok=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
