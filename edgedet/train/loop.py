"""The steps of a run, with its validations, checkpoints and plots."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace

import cv2
import torch

from edgedet.metrics.confusion import confusion_matrix
from edgedet.metrics.counts import best_counting_confidence
from edgedet.metrics.scores import SCORING_CONFIDENCE, score
from edgedet.models.weights import save_weights
from edgedet.parallel import map_ahead
from edgedet.progress import progress
from edgedet.runtime.pipeline import Pipeline
from edgedet.sources.images import read_image
from edgedet.train.batches import Batch, CropBatches
from edgedet.train.budget import Budget
from edgedet.train.learner import Learner
from edgedet.train.loss import PARTS
from edgedet.train.plots import write_plots
from edgedet.train.run import Position, RunFolder
from edgedet.train.start import Start
from edgedet.train.team import Team

log = logging.getLogger(__name__)

_VALIDATIONS = 10
_VALIDATION_TIME_SHARE = 0.03
# Until one is timed. A network that has hardly learnt gives the most boxes, and takes longest.
_GUESSED_SECONDS_A_PHOTO, _LONGEST_GUESS = 0.1, 10
_CHECKPOINT_EVERY_SECONDS = 10
_CHECKPOINT_TIME_SHARE = 0.02
_PLOT_EVERY_SECONDS = 120
_KEPT_SCORES = ("map50", "map50_95", "precision", "recall", "count_mae", "confidence")


class Loop:
    def __init__(
        self,
        start: Start,
        learner: Learner,
        batches: CropBatches,
        folder: RunFolder,
        budget: Budget,
        team: Team,
        threads: Executor | None,
    ) -> None:
        self._learner, self._batches, self._folder = learner, batches, folder
        self._recipe, self._validation = start.recipe, start.dataset.validation
        self._model = replace(start.model, network=learner.average)
        self._budget, self._team, self._threads = budget, team, threads
        self._position = Position()
        self._loss = torch.zeros(len(PARTS))
        self._validation_seconds = min(
            _GUESSED_SECONDS_A_PHOTO * len(self._validation), _LONGEST_GUESS
        )
        self._next_checkpoint = 0.0
        self._plotted = time.monotonic()
        saved = team.leaders(folder.load() if team.leads else None)
        if saved:
            learner.restore(saved[0])
            self._position = saved[1]
            log.info("Resuming %s at step %d.", folder.path, self._position.step)
        if team.leads:  # from here on the folder is known to be this run's
            self._checkpoint()

    def run(self, started: float) -> dict[str, float] | None:
        position, leads = self._position, self._team.leads
        started -= position.seconds
        with progress("Training") as report:
            for passes in self._remaining_batches():
                done, stalled = self._team.leaders((self._progress(), self._has_stalled()))
                if position.step and (done >= 1 or stalled):
                    break
                loss = self._learner.learn(passes, position.step, self._epochs(), done)
                self._loss.lerp_(loss, 0.05 if self._loss.any() else 1.0)
                position.step += 1
                position.seconds = time.monotonic() - started
                report(done, f"epoch {self._epochs():.1f}, loss {self._loss.sum():.3f}")
                if leads and self._validation_is_due():
                    self._validate()
                elif leads and time.monotonic() >= self._next_checkpoint:
                    self._checkpoint()
        if not leads:
            return None
        if self._has_stalled():
            log.info("Stopped early: no better score in %d epochs.", self._recipe.patience)
        if not position.history or position.history[-1]["step"] < position.step:
            self._validate()
        self._plot()
        return position.best(self._recipe.best_by)

    def _remaining_batches(self) -> Iterator[list[Batch]]:
        steps = itertools.count(self._position.step)
        if not next(self._learner.network.parameters()).is_cuda:
            return map_ahead(self._batches.__getitem__, steps)
        loader = torch.utils.data.DataLoader(
            self._batches,
            batch_size=None,
            sampler=steps,
            num_workers=self._team.loader_processes(),
            pin_memory=True,
            worker_init_fn=_keep_to_one_thread,
        )
        return iter(loader)

    def _epochs(self) -> float:
        return self._position.step / self._batches.steps_per_epoch

    def _progress(self) -> float:
        return self._budget.progress(self._position.seconds, self._epochs())

    def _has_stalled(self) -> bool:
        history, recipe = self._position.history, self._recipe
        if not recipe.patience or not history:
            return False
        return (
            history[-1]["epoch"] - self._position.best(recipe.best_by)["epoch"] >= recipe.patience
        )

    def _validation_is_due(self) -> bool:
        if self._recipe.validate_every:
            steps = self._recipe.validate_every * self._batches.steps_per_epoch
            return self._position.step % steps == 0
        last = (self._position.history or [{"seconds": 0.0, "epoch": 0.0}])[-1]
        advance = self._progress() - self._budget.progress(last["seconds"], last["epoch"])
        waited = self._position.seconds - last["seconds"]
        affordable = self._validation_seconds <= _VALIDATION_TIME_SHARE * waited
        # Near the end, the last validation would only repeat it, and overrun the budget.
        left = 1 - self._budget.progress(
            self._position.seconds + self._validation_seconds, self._epochs()
        )
        return min(advance, 2 * left) >= 1 / _VALIDATIONS and affordable

    def _validate(self) -> None:
        started = time.monotonic()
        position, settings, photos = self._position, self._model.settings, self._validation
        detect = Pipeline([self._model] * 2, settings, confidence=SCORING_CONFIDENCE)
        for_each = self._threads.map if self._threads else map
        results = list(for_each(lambda photo: detect(read_image(photo.path)), photos))
        confidence = best_counting_confidence(photos, results)
        scores = score(photos, results, confidence)
        row = {
            "step": position.step,
            "epoch": self._epochs(),
            "seconds": position.seconds,
            **dict(zip(PARTS, self._loss.tolist())),
            **{name: getattr(scores, name) or 0.0 for name in _KEPT_SCORES},
        }
        position.history.append(row)
        # The checkpoint goes last: a kill in between then costs a repeat, never the weights.
        if position.best(self._recipe.best_by) is row:
            tuned = replace(self._model, settings=replace(settings, confidence=confidence))
            save_weights(self._folder.weights, tuned)
            position.confusion = confusion_matrix(photos, results, confidence).tolist()
        self._checkpoint()
        self._validation_seconds = time.monotonic() - started
        log.info(
            "Epoch %.1f: AP50 %.3f, AP50-95 %.3f, count error %.2f a photo.",
            *(row["epoch"], row["map50"], row["map50_95"], row["count_mae"]),
        )
        if time.monotonic() - self._plotted >= _PLOT_EVERY_SECONDS:
            self._plot()

    def _checkpoint(self) -> None:
        """A large network is saved less often, so that saving stays a small part of the run."""
        started = time.monotonic()
        self._folder.save(self._learner.state(), self._position)
        pause = (time.monotonic() - started) / _CHECKPOINT_TIME_SHARE
        self._next_checkpoint = time.monotonic() + max(_CHECKPOINT_EVERY_SECONDS, pause)

    def _plot(self) -> None:
        write_plots(self._folder.path, self._position, self._model.settings.class_names)
        self._plotted = time.monotonic()


def _keep_to_one_thread(worker: int) -> None:
    cv2.setNumThreads(0)
