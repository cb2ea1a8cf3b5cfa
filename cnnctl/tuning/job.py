"""One call of `tune`, from loading the data to the written config, however it ends."""

import signal
from dataclasses import replace
from pathlib import Path

from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigSource
from cnnctl.config.whole import Config
from cnnctl.core.errors import RunError
from cnnctl.core.text import counted, format_number
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.runs.provenance import read_provenance
from cnnctl.runs.setup import Setup, prepare
from cnnctl.training.interrupts import Stopped
from cnnctl.tuning.bench import Bench
from cnnctl.tuning.choice import choose, comparable
from cnnctl.tuning.clock import Clock, OutOfTimeError
from cnnctl.tuning.design import Design, fit_design, minutes_for_whole_trials
from cnnctl.tuning.journal import Journal, Trial, journal_path, subject_of
from cnnctl.tuning.output import check_output, write_tuned
from cnnctl.tuning.search import PATIENCE, Search, quiet_optuna


class Job:
    def __init__(self, source: ConfigSource, output: Path, backend: Backend, clock: Clock) -> None:
        check_output(source, output)
        self._source, self._output, self._backend, self._clock = source, output, backend, clock
        self.trials: list[Trial] = []
        """Of all calls."""

    @property
    def best(self) -> Trial | None:
        return choose(comparable(self.trials))

    def run(self) -> None:
        config, record = self._source.config, journal_path(self._output)
        if reason := _nothing_to_search(config):
            self._clock.notice(f"There is nothing to search: {reason}.")
        elif setup := self._load(config):
            self._continue(setup, Journal(record, subject_of(setup), self._clock))
        elif record.exists():  # the result of an earlier call must not be lost
            raise RunError("ran out while the data was read; give more", place="--minutes")
        else:
            self._clock.notice("The time ran out while the data was read; give more minutes.")
        self._write()

    def _load(self, config: Config) -> Setup | None:
        weights = config.network.weights
        earlier = read_provenance(Path(weights)).history if weights else TrainingHistory()
        try:
            setup = prepare(config, self._clock, earlier=earlier)
        except OutOfTimeError:
            return None
        if setup.dataset.config.folds:
            self._clock.notice(
                "With data.folds every sample is tested. The search sees none of the first fold's, "
                "but those of the others, whose scores will be optimistic."
            )
        # A backbone's rate that was left to its default must go on following the head's.
        return replace(setup, config=setup.config.model_copy(update={"network": config.network}))

    def _continue(self, setup: Setup, journal: Journal) -> None:
        self.trials, before = journal.trials, len(journal.trials)
        try:
            with quiet_optuna():
                self._search(setup, journal)
        except OutOfTimeError:
            if len(self.trials) <= max(1, before):
                self._clock.notice("The time ran out before new settings were tried; give more.")
        except KeyboardInterrupt as stop:
            self._write()
            raise Stopped(
                f"Stopped after {counted(len(self.trials), 'trial')}. The best config so far is "
                f"{self._output}; the same command continues the search.",
                getattr(stop, "exit_code", 128 + signal.SIGINT) - 128,
            ) from None
        if self.trials and all(trial.state == "failed" for trial in self.trials):
            raise RunError(f"every trial failed, the first as follows: {self.trials[0].reason}")

    def _search(self, setup: Setup, journal: Journal) -> None:
        bench, clock = Bench(setup, self._backend, self._clock), self._clock
        search = Search(setup.config, bench, self._design(bench), journal)
        kept = None
        for trial in search.run():
            if trial.state == "failed" and not trial.changes:
                clock.notice(f"The config as it is failed: {trial.reason}.")
            if trial.state == "complete" and (best := self.best) is not kept:
                self._write()  # now, since a process may be killed without warning
                if (kept := best) is trial:
                    whose = "the best so far" if trial.changes else "the config as it is"
                    loss = format_number(trial.loss)
                    clock.status(f"Trial {len(self.trials)}: left-out loss {loss}, {whose}")
        clock.status(f"The last {PATIENCE} tries brought no gain, so the search ends early.")

    def _design(self, bench: Bench) -> Design:
        clock, step = self._clock, bench.step_seconds()
        clock.check()
        scored = [len(fold.scored) for fold in bench.folds]
        design = fit_design(clock.left, step, bench.length.total, scored)
        if self.trials and not design.outgrows(self.trials[-1].made_by):
            design = self.trials[-1].made_by
        elif self.trials:
            clock.status("There is now time for fuller trials, which start from the best so far.")
        if design.is_shortened:
            clock.notice(
                f"To fit the time, each trial takes {100 * design.share:.2g}% of the config's "
                "steps, so only the rate, optimizer and schedule are searched. Whole trials need "
                f"about --minutes {minutes_for_whole_trials(step, bench.length.total)}."
            )
        return design

    def _write(self) -> None:
        best = self.best
        write_tuned(self._source, best.changes if best else {}, self._output)


def _nothing_to_search(config: Config) -> str | None:
    if not config.kind.has_gradients:
        return "anomaly detection fills a bank in one pass, and takes no steps"
    if config.training.is_ridge:
        return "the ridge solver takes no steps, and finds its own penalty on left-out samples"
    return None
