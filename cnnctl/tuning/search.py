"""The search, in which Optuna proposes and prunes trials and keeps them in its journal.

The journal has one study for each trial budget, and each of its trials carries our own record.
"""

import hashlib
import json
import math
import os
import time
from collections.abc import Iterator
from dataclasses import asdict
from functools import reduce
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import TrialState

from cnnctl.config.whole import Config
from cnnctl.core.errors import CnnctlError, InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted
from cnnctl.core.version import VERSION
from cnnctl.metrics.base import LOSS, MetricState
from cnnctl.runs.model_file import model_path
from cnnctl.runs.setup import Setup
from cnnctl.tuning.budget import TrialBudget
from cnnctl.tuning.choice import Trial, choose, comparable
from cnnctl.tuning.cross_validation import CrossValidation
from cnnctl.tuning.space import Changes, Space, changed

UNPRUNED_TRIALS = 3
"""The first trials are never pruned, since they have too few others to be measured against."""
PATIENCE = 200
MIN_IMPROVEMENT = 0.005
"""The search ends after `PATIENCE` tries in a row that lower the loss by less than this share."""
STALE_LOCK_SECONDS = 3
"""A lock on the journal that is older than this was left by a process that was killed."""


class Journal:
    """Optuna's journal of the trials of one config on one data set."""

    def __init__(self, path: Path, setup: Setup, reporter: Reporter) -> None:
        """Read the trials of earlier calls, or delete them if the config or data has changed."""
        self._path = path
        self._subject = _subject(setup)
        self.trials: list[Trial] = []
        if not path.exists() or not path.stat().st_size:
            return
        try:
            storage = self._storage()
            studies = storage.get_all_studies()
            earlier = studies[0].user_attrs.get("subject", {})
        except (ValueError, LookupError, TypeError):
            message = "is not a record of trials; remove it, or choose another output with -o"
            raise InputError(message, file=path) from None
        if changes := [key for key, value in self._subject.items() if earlier.get(key) != value]:
            reporter.notice(
                f"The {changes[0]} has changed since {path} was begun; the search starts anew."
            )
            path.unlink()
            return
        # A process that is killed may leave half a line, which the next one must not continue.
        os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        for study in studies:
            for trial in optuna.load_study(study_name=study.study_name, storage=storage).trials:
                if record := trial.user_attrs.get("record"):
                    self.trials.append(Trial(**record | {"budget": TrialBudget(*record["budget"])}))
        reporter.status(f"Continuing after {counted(len(self.trials), 'trial')} in {path}.")

    def study(self, budget: TrialBudget, settings: int) -> optuna.Study:
        """Return the study of the trials with this budget, which search this many settings."""
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=settings, multivariate=True, seed=len(self.trials)
        )
        study = optuna.create_study(
            storage=self._storage(),
            sampler=sampler,
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
            study_name=json.dumps(budget),
            load_if_exists=True,
        )
        study.set_user_attr("subject", self._subject)
        return study

    def _storage(self) -> JournalStorage:
        lock = JournalFileOpenLock(str(self._path), grace_period=STALE_LOCK_SECONDS)
        return JournalStorage(JournalFileBackend(str(self._path), lock))


def _subject(setup: Setup) -> dict[str, str]:
    """Return the version and the hashes of config and data, which must match to continue."""
    config, dataset = setup.config, setup.dataset
    data = hashlib.sha256(dataset.fingerprint.encode() + dataset.train.group_ids.tobytes())
    if dataset.times is not None:
        data.update(dataset.times.tobytes())
    if config.network.weights:
        data.update(model_path(Path(config.network.weights)).read_bytes())
    written = hashlib.sha256(json.dumps(config.written()).encode())
    return {"version": VERSION, "config": written.hexdigest(), "data": data.hexdigest()}


class Search:
    """Tries the user's config, then some usual settings, and then what Optuna's TPE proposes."""

    def __init__(
        self, config: Config, validation: CrossValidation, budget: TrialBudget, journal: Journal
    ) -> None:
        self._fields = config.written()
        self._validation = validation
        self._budget = budget
        self._journal = journal
        self._space = space = Space(config, len(validation.plan.train), budget)
        self._study = journal.study(budget, len(space.ranges))
        earlier = choose(comparable([each for each in journal.trials if each.budget != budget]))
        self._guesses = [
            space.own,
            *([space.within(earlier.point)] if earlier else []),
            *space.first_guesses(is_flat=len(validation.plan.spec.network.input_shape) == 1),
        ]

    def run(self) -> Iterator[Trial]:
        """Yield each trial once it is in the journal, until many in a row bring no gain."""
        earlier = [trial for trial in self._journal.trials if trial.budget == self._budget]
        tried = [trial.changes for trial in earlier]
        best = min((each.loss for each in earlier if each.state == "complete"), default=math.inf)
        stale = 0
        while stale < PATIENCE:
            stale += 1
            guesses = (each for each in self._guesses if self._space.changes(each) not in tried)
            if guess := next(guesses, None):
                self._study.enqueue_trial(guess)
            asked = self._study.ask(self._space.ranges)
            changes = self._space.changes(asked.params)
            if changes in tried:  # Rounding can repeat a trial.
                self._study.tell(asked, state=TrialState.FAIL)
                continue
            trial = self._try(asked, changes, may_prune=len(tried) >= UNPRUNED_TRIALS)
            tried.append(changes)
            if trial.state == "complete" and trial.loss < (1 - MIN_IMPROVEMENT) * best:
                best = trial.loss
                stale = 0
            yield trial

    def _try(self, asked: optuna.Trial, changes: Changes, may_prune: bool) -> Trial:
        """Run one trial, and record it in the journal."""
        started = time.monotonic()
        config = Config.model_validate(changed(self._fields, changes))
        try:
            result = self._cross_validate(config, asked, may_prune)
        except (CnnctlError, MemoryError) as error:
            reason = error.message if isinstance(error, CnnctlError) else "out of memory"
            result = {"state": "failed", "reason": reason.partition(";")[0]}
        number = len(self._journal.trials) + 1
        seconds = round(time.monotonic() - started, 3)
        trial = Trial(number, self._budget, asked.params, changes, seconds=seconds, **result)
        asked.set_user_attr("record", asdict(trial))
        self._journal.trials.append(trial)
        if trial.state == "complete":
            self._study.tell(asked, trial.loss)
        else:  # The sampler would learn nothing from a trial that is reported as failed.
            self._study.tell(asked, state=TrialState.PRUNED)
        return trial

    def _cross_validate(
        self, config: Config, asked: optuna.Trial, may_prune: bool
    ) -> dict[str, Any]:
        """Return a trial's state and scores. After some folds, the worse half are pruned."""
        states: list[MetricState] = []
        for done, of_fold in enumerate(self._validation.run(config, self._budget), start=1):
            states += of_fold
            total = reduce(MetricState.merge, states)
            if done < self._budget.folds:
                asked.report(total.mean_loss()["loss"], done)
                if asked.should_prune() and may_prune:
                    return {"state": "pruned"}
        plan = self._validation.plan
        scores = plan.metrics(plan.spec).compute(total)
        known = [key for key in plan.metrics.logged if scores[key] is not None]
        finite = {key: float(scores[key]) for key in known if math.isfinite(scores[key])}
        return {
            "state": "complete",
            "scores": {"samples": int(scores["samples"])} | finite,
            "blocks": [float(state.sums[LOSS] / scores["samples"]) for state in states],
        }
