"""One call of `tune`, from loading the data to the written config, however it ends."""

import copy
import math
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna

from cnnctl.backends.base import Backend
from cnnctl.config.document import format_config
from cnnctl.config.places import Keys, differences, value_at
from cnnctl.config.source import ConfigSource
from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError, RunError
from cnnctl.core.outputs import check_output_path, write_output
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, format_number
from cnnctl.drafting.draft import nearby
from cnnctl.drafting.runner import TrialRunner, TrialStoppedError
from cnnctl.runs.provenance import history_of
from cnnctl.runs.setup import Setup, prepare
from cnnctl.tasks.recipes.costs import training_cost
from cnnctl.training.interrupts import Interrupts, Stopped
from cnnctl.training.solvers.gradient import GradientSolver
from cnnctl.tuning.budget import (
    MULTIPLICATIONS_PER_MINUTE,
    SHORTENED_TRIALS,
    TrialBudget,
    divide_budget,
)
from cnnctl.tuning.choice import Trial, choose, comparable
from cnnctl.tuning.cross_validation import CrossValidation
from cnnctl.tuning.search import PATIENCE, Journal, Search
from cnnctl.tuning.space import changed


class TuningJob:
    """Searches settings for one config, and keeps the best so far in the output file."""

    def __init__(
        self, source: ConfigSource, output: Path, backend: Backend, reporter: Reporter
    ) -> None:
        _check_output(source, output)
        self._source = source
        self._output = output
        self._reporter = reporter
        self._runner = TrialRunner(backend, reporter)
        self.trials: list[Trial] = []
        """The trials of this call and of earlier ones."""

    def run(self, minutes: float, deadline: float) -> None:
        """Spend the budget of these minutes, but stop at the `time.monotonic` of the deadline."""
        config = self._source.config
        if isinstance(config.task_object.solver(config.training), GradientSolver):
            setup = self._load()
            with _quiet_optuna(), _stopping_at(deadline, self._runner.interrupts):
                self._continue_search(setup, minutes * MULTIPLICATIONS_PER_MINUTE)
        else:
            self._reporter.notice(
                "There is nothing to search: this config is solved in one pass, and takes no steps."
            )
        self._write()

    def _load(self) -> Setup:
        """Load the data and prepare the run that every trial varies."""
        config = self._source.config
        setup = prepare(config, self._reporter, earlier=history_of(config.network.weights))
        if setup.dataset.config.folds:
            self._reporter.notice(
                "With data.folds every sample is tested. The search sees none of the first fold's, "
                "but those of the others, whose scores will be optimistic."
            )
        # A backbone's rate that was left to its default must go on following the head's.
        return replace(setup, config=setup.config.model_copy(update={"network": config.network}))

    def _continue_search(self, setup: Setup, budget: float) -> None:
        """Continue the journal's search, and handle a timeout, Ctrl-C or all trials failing."""
        journal = Journal(self._output.with_suffix(".trials.jsonl"), setup, self._reporter)
        self.trials = journal.trials
        before = len(self.trials)
        try:
            self._search(setup, journal, budget)
        except TrialStoppedError:
            if len(self.trials) <= max(1, before):
                self._reporter.notice("The time ran out before new settings were tried; give more.")
        except KeyboardInterrupt as stop:
            self._write()
            raise Stopped(
                f"Stopped after {counted(len(self.trials), 'trial')}. The best config so far is "
                f"{self._output}; the same command continues the search.",
                getattr(stop, "exit_code", 128 + signal.SIGINT) - 128,
            ) from None
        if self.trials and all(trial.state == "failed" for trial in self.trials):
            raise RunError(f"every trial failed, the first as follows: {self.trials[0].reason}")

    def _search(self, setup: Setup, journal: Journal, budget: float) -> None:
        """Run trials until the budget is spent, and write the config whenever the best changes."""
        runner, reporter = self._runner, self._reporter
        validation = CrossValidation(setup, runner)
        # The features of a frozen backbone are not charged, as most calls find them in the cache.
        runner.spent = 0
        trial_budget = self._trial_budget(setup, validation, budget)
        kept = None
        for trial in Search(setup.config, validation, trial_budget, journal).run():
            if trial.state == "failed" and not trial.changes:
                reporter.notice(f"The config as it is failed: {trial.reason}.")
            if (best := choose(comparable(self.trials))) is not kept:
                kept = best
                self._write()  # Write at once, since a process may be killed without warning.
            if kept is trial:
                whose = "the best so far" if trial.changes else "the config as it is"
                loss = format_number(trial.loss)
                reporter.status(f"Trial {trial.number}: loss {loss} on left-out samples, {whose}")
            reporter.progress("Tuning", int(100 * min(1, runner.spent / budget)), 100)
            if runner.spent >= budget or runner.interrupts.number:
                return
        reporter.status(f"The last {PATIENCE} tries brought no gain, so the search ends early.")

    def _trial_budget(
        self, setup: Setup, validation: CrossValidation, budget: float
    ) -> TrialBudget:
        """Return each trial's budget. That of earlier calls stays, unless far more now fits."""
        plan = validation.fold_plan(setup.config, 0)
        cost = training_cost(plan)
        fold_sizes = [len(fold.held_out) for fold in validation.folds]
        each = divide_budget(budget / cost, plan.length.total, fold_sizes)
        if self.trials and not each.outgrows(self.trials[-1].budget):
            each = self.trials[-1].budget
        elif self.trials:
            self._reporter.status("There is now time for fuller trials, from the best so far.")
        if each.is_shortened:
            minutes = math.ceil(SHORTENED_TRIALS * cost / MULTIPLICATIONS_PER_MINUTE)
            self._reporter.notice(
                f"To fit the time, each trial takes {100 * each.share:.2g}% of the config's "
                "steps, so only the rate, optimizer and schedule are searched. Whole trials need "
                f"about --minutes {minutes}."
            )
        return each

    def _write(self) -> None:
        """Write the user's own config, with the changes of the best trial so far."""
        best = choose(comparable(self.trials))
        fields = changed(_moved(self._source, self._output.parent), best.changes if best else {})
        with write_output(self._output) as file:
            file.write(format_config(fields).encode())


@contextmanager
def _stopping_at(deadline: float, interrupts: Interrupts) -> Iterator[None]:
    """Make training stop after its current step once the deadline passes, as a signal does."""
    seconds = min(deadline - time.monotonic(), threading.TIMEOUT_MAX)
    timer = threading.Timer(seconds, setattr, (interrupts, "number", signal.SIGTERM))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _check_output(source: ConfigSource, output: Path) -> None:
    """Refuse an output that would replace an input, or a file that is not an earlier result."""
    data = source.config.data
    inputs = [source.origins.file, *(data.paths if data else ())]
    if output.exists() and any(p and Path(p).exists() and output.samefile(p) for p in inputs):
        raise InputError(f"{output} is an input; name another file with -o", place="--output")
    check_output_path(output, ".json")


def _moved(source: ConfigSource, folder: Path) -> dict[str, Any]:
    """Return the config's fields, with new paths where the old would not hold from `folder`."""
    fields = copy.deepcopy(source.fields)
    from_there = Config.model_validate(fields).resolved(folder).written()
    for keys, _, path in differences(from_there, source.config.written()):
        keys = _as_written(fields, keys)
        value_at(fields, keys[:-1])[keys[-1]] = nearby(path, folder)
    home = source.origins.file.parent if source.origins.file else Path()
    schema = fields.get("$schema")
    if schema and not Path(schema).is_absolute() and (home / schema).is_file():
        fields["$schema"] = nearby(str((home / schema).resolve()), folder)
    return fields


def _as_written(fields: dict[str, Any], keys: Keys) -> Keys:
    """Return the keys of a path in the user's own text, where a source may be just its path."""
    return keys[:-1] if isinstance(value_at(fields, keys[:-1]), str) else keys
