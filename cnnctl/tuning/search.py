"""The search: Optuna proposes and prunes, and the bench trains."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.trial import TrialState

from cnnctl.config.whole import Config
from cnnctl.core.errors import CnnctlError, RunError
from cnnctl.tuning.bench import Bench
from cnnctl.tuning.choice import choose, comparable
from cnnctl.tuning.design import Design
from cnnctl.tuning.journal import Journal, Trial
from cnnctl.tuning.output import changed
from cnnctl.tuning.space import Changes, Point, Space

UNPRUNED = 3
"""The first trials, which have too few others to be measured against."""
WATCHED_STAGES = (0.25, 0.5)
"""With one fold, the shares of a run after which it may be pruned."""
PATIENCE, PROGRESS = 200, 0.005
"""So many trials in a row that lower the loss by less than this share end the search."""


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Search:
    """The study lives in memory. The journal, which needs no lock and no pickle, restores it."""

    def __init__(self, config: Config, bench: Bench, design: Design, journal: Journal) -> None:
        self._fields, self._bench, self._design = config.written(), bench, design
        self._journal = journal
        self._space = space = Space(config, len(bench.plan.train), design)
        self.trials = [trial for trial in journal.trials if trial.made_by == design]
        guesses = [*self._carried_over(), *space.first_guesses(bench.is_flat)]
        self._guesses = [space.own, *guesses]
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=len(space.ranges), multivariate=True, seed=len(journal.trials)
        )
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2)
        self._study = optuna.create_study(sampler=sampler, pruner=pruner)
        self._study.add_trials(map(self._restored, self.trials))

    def _carried_over(self) -> list[Point]:
        """The choice among the trials of an earlier design."""
        others = [trial for trial in self._journal.trials if trial.made_by != self._design]
        return [self._space.within(best.point)] if (best := choose(comparable(others))) else []

    def _restored(self, trial: Trial) -> optuna.trial.FrozenTrial:
        is_complete = trial.state == "complete"
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=trial.loss if is_complete else None,
            params=self._space.within(trial.point),
            distributions=self._space.ranges,
            system_attrs=trial.rungs,
            intermediate_values=dict(enumerate(trial.stages, start=1)),
        )

    def run(self) -> Iterator[Trial]:
        """Each trial once it is in the journal, until the clock raises or nothing improves."""
        least = min((t.loss for t in self.trials if t.state == "complete"), default=float("inf"))
        tried, stale = [trial.changes for trial in self.trials], 0
        while stale < PATIENCE:
            self._bench.clock.tick()
            stale += 1
            guesses = (each for each in self._guesses if self._space.changes(each) not in tried)
            if guess := next(guesses, None):
                self._study.enqueue_trial(guess)
            asked = self._study.ask(self._space.ranges)
            if (changes := self._space.changes(asked.params)) in tried:  # once it is rounded
                self._study.tell(asked, state=TrialState.FAIL)
                continue
            trial = self._try(asked, changes)
            self._journal.add(trial)
            self.trials.append(trial)
            tried.append(changes)
            if trial.state == "complete" and trial.loss < (1 - PROGRESS) * least:
                least, stale = trial.loss, 0
            yield trial

    def _try(self, asked: optuna.Trial, changes: Changes) -> Trial:
        started, pruning = time.monotonic(), _Pruning(asked, len(self.trials) >= UNPRUNED)
        config = Config.model_validate(changed(self._fields, changes))
        try:
            found: dict[str, Any] = {"state": "complete"} | self._score(config, pruning)
        except optuna.TrialPruned:
            found = {"state": "pruned"}
        except (CnnctlError, MemoryError) as error:
            reason = error.message if isinstance(error, CnnctlError) else "out of memory"
            found = {"state": "failed", "reason": reason.partition(";")[0]}
        trial = Trial(
            design=list(self._design),
            point=asked.params,
            changes=changes,
            seconds=round(time.monotonic() - started, 3),
            stages=pruning.stages,
            **found,
        )
        if trial.state == "complete":
            told = self._study.tell(asked, trial.loss)
        else:  # the sampler would learn nothing from a trial that is told as failed
            told = self._study.tell(asked, state=TrialState.PRUNED)
        rungs = {key: value for key, value in told.system_attrs.items() if isinstance(value, float)}
        return trial.model_copy(update={"rungs": rungs})

    def _score(self, config: Config, pruning: "_Pruning") -> dict[str, Any]:
        design, metrics = self._design, self._bench.plan.metrics(self._bench.plan.spec)
        watch = pruning.watch if design.folds == 1 and self._bench.has_epochs(design) else None
        total, blocks = metrics.new_state(), []
        for index in range(design.folds):
            if index:
                pruning.report(total.mean_loss()["loss"])
            scored = self._bench.run(config, design, index, watch)
            total = total.merge(scored.state)
            blocks += scored.blocks
        scores = metrics.compute(total)
        known = {key: scores[key] for key in ("samples", *metrics.logged)}
        return {
            "scores": {key: v for key, v in known.items() if v is not None and math.isfinite(v)},
            "blocks": [float(f"{loss / scores['samples']:.5g}") for loss in blocks],
        }


class _Pruning:
    """Tells Optuna how a trial goes, and ends one that is among the worse half so far."""

    def __init__(self, trial: optuna.Trial, may_prune: bool) -> None:
        self._trial, self._may_prune = trial, may_prune
        self.stages: list[float] = []

    def report(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise RunError("training diverged")
        self.stages.append(loss)
        self._trial.report(loss, len(self.stages))
        if self._trial.should_prune() and self._may_prune:
            raise optuna.TrialPruned

    def watch(self, done: float, loss: float) -> None:
        while done < 1 and len(self.stages) < sum(done >= stage for stage in WATCHED_STAGES):
            self.report(loss)
