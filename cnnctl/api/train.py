"""`train`: one run or, with folds, one for each fold and a last one on all of the data.

A `Setup` is a config with its data loaded, and its `plan` is what the training loop needs. Under
MPI every process, or rank, runs this code, and only the one that `leads` writes files.
"""

import html
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cnnctl.backends.base import Backend
from cnnctl.config.source import ConfigSource
from cnnctl.config.whole import Config
from cnnctl.core.errors import InputError
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.metrics.scores import Scores
from cnnctl.reporting.run import draw_run
from cnnctl.runs.folder import CHECKPOINT, FOLDS, HELD_OUT, REPORT, RunFolder, fold_name
from cnnctl.runs.model_file import MODEL_NAME
from cnnctl.runs.prediction_files import write_held_out
from cnnctl.runs.provenance import history_of
from cnnctl.runs.result import summarize_folds, write_folds, write_result
from cnnctl.runs.resume import as_it_began, open_checkpoint, require_agreement, resumed_run
from cnnctl.runs.setup import Setup, prepare
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.runs.writer import RunWriter
from cnnctl.training.batch_norm import learning_norms
from cnnctl.training.context import Context
from cnnctl.training.finishing import Trained, train
from cnnctl.training.interrupts import Interrupted
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState


@dataclass(frozen=True)
class TrainResult:
    """What a run has made. The scores are the saved model's, or None for a split that it lacks.

    Wherever a path is wanted, it stands for its `run` folder. A notebook shows it as its report.
    """

    run: Path
    model: Path
    report: Path
    backend: str
    threads: int
    ranks: int
    train_seconds: float
    """The time of the fit, with each epoch's scoring and the checkpoints."""
    epochs: int
    steps: int
    best_epoch: int | None
    """The epoch whose weights early stopping kept."""
    positive: str | None
    threshold: float | None
    train: Scores
    validation: Scores | None
    test: Scores | None
    folds: dict[str, Any] | None = None
    """Each fold's test `scores`, with their `mean` and standard `deviation`."""
    shortcuts: list[dict[str, Any]] = field(default_factory=list)
    """Spurious cues that predict the target by themselves: each one's name (`by`) and `score`."""

    def __fspath__(self) -> str:
        return str(self.run)

    def _repr_html_(self) -> str | None:
        """Return the report in a frame, which keeps its styles apart from the notebook's."""
        if not self.report.exists():
            return None
        page = html.escape(self.report.read_text(encoding="utf-8"))
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'


@dataclass(frozen=True)
class Trainer:
    """Trains configs into run folders."""

    backend: Backend
    reporter: Reporter = field(default_factory=Reporter)
    ranks: Ranks = field(default_factory=Ranks)

    def train(
        self, source: ConfigSource, out: Path | None = None, resume: bool = False
    ) -> TrainResult:
        """Train a config into the folder `out`, or into a new one under runs/."""
        config = source.config
        folds = config.data.folds if config.data else None
        # `blamed` adds the config's file and line to any error.
        with source.blamed(), RunFolder(out, source.name, resume) as folder:
            if self.ranks.leads:
                folder.check(has_folds=folds is not None)
            if first := _first_checkpoint(config, folder):
                config, earlier = as_it_began(config, first)
            else:
                earlier = history_of(config.network.weights)
            if folds:
                return self._cross_validate(config, folds, folder, earlier)
            resumed = resumed_run(first, first) if first else None
            return self._run(prepare(config, self.reporter, 0, earlier, resumed), folder)

    def _cross_validate(
        self, config: Config, folds: int, folder: RunFolder, earlier: TrainingHistory
    ) -> TrainResult:
        """Train each fold in a folder of its own, and then the model to keep on all the data."""
        first = _first_checkpoint(config, folder)
        results = []
        for fold in range(folds):
            self.reporter.status(f"Fold {fold + 1} of {folds}")
            name = fold_name(fold)
            resumed = resumed_run(folder.path / name / CHECKPOINT, first) if first else None
            setup = prepare(config, self.reporter, fold, earlier, resumed)
            if self.ranks.leads:
                folder.claim()  # This may give the folder a numbered name.
            with RunFolder(folder.path / name, "", folder.resume) as inner:
                results.append(self._run(setup, inner))
            config, whole = setup.config, setup.dataset.config
            del setup  # This avoids holding two copies of the data.
        summary = summarize_folds([result.test for result in results if result.test])
        if self.ranks.leads:
            write_folds(folder.path / FOLDS, summary)
        self.reporter.status("Training the model to keep, on all folds together")
        whole = whole.model_copy(update={"folds": None, "train_rate": 1.0})
        resumed = resumed_run(folder.path / CHECKPOINT, first) if first else None
        final = config.model_copy(update={"data": whole})
        setup = prepare(final, self.reporter, 0, earlier, resumed)
        result = self._run(replace(setup, config=config), folder, summary)
        seconds = sum(each.train_seconds for each in (*results, result))
        return replace(result, train_seconds=seconds)

    def _run(
        self, setup: Setup, folder: RunFolder, folds: dict[str, Any] | None = None
    ) -> TrainResult:
        """Train one model, and write its result, its held-out predictions and its report."""
        for line in setup.dataset.audit:
            self.reporter.notice(line)
        plan, context = setup.plan, Context(self.backend, self.reporter, self.ranks)
        plan.batches.announce(plan, self.reporter)
        _check_norms(plan, self.ranks)
        state = self._first_state(setup, folder)
        require_agreement(self.ranks, setup, state.step, state.weights.parameters)
        if self.ranks.leads:
            context = replace(context, writer=RunWriter(folder, setup, self.reporter))
        trained = train(state, plan, context)
        del state  # This frees the weights before the report is drawn.
        result = replace(self._result(setup, folder, trained), folds=folds)
        stopped = f"Stopped after step {result.steps:,} of {plan.length.total:,}."
        if self.ranks.leads:
            write_result(folder.path, vars(result), stopped=bool(trained.signal))
            if held_out := {name: trained.evaluations[name].whole for name in plan.held_out}:
                write_held_out(folder.path / HELD_OUT, trained.spec, held_out)
            summary = vars(result) | {"stopped": stopped if trained.signal else None}
            draw_run(folder.path, setup, trained, summary, self.backend)
        if trained.signal:
            kept = f"The model so far is {result.model}; --resume continues the run."
            raise Interrupted(f"{stopped} {kept}", trained.signal)
        return result

    def _result(self, setup: Setup, folder: RunFolder, trained: Trained) -> TrainResult:
        scores = {name: evaluation.scores for name, evaluation in trained.evaluations.items()}
        targets = trained.spec.targets
        return TrainResult(
            run=folder.path,
            model=folder.path / MODEL_NAME,
            report=folder.path / REPORT,
            backend=self.backend.name,
            threads=self.backend.threads,
            ranks=self.ranks.size,
            train_seconds=trained.seconds,
            epochs=len(trained.history),
            steps=trained.steps,
            best_epoch=trained.best_epoch,
            positive=None if targets.positive is None else targets.names[targets.positive],
            threshold=trained.spec.threshold,
            train=scores["train"],
            validation=scores.get("validation"),
            test=scores.get("test"),
            shortcuts=[{"by": each.by, "score": each.score} for each in setup.dataset.shortcuts],
        )

    def _first_state(self, setup: Setup, folder: RunFolder) -> TrainState:
        """Return the checkpoint's state if the run is resumed, and else the starting weights."""
        if folder.resume and folder.has(CHECKPOINT):
            return open_checkpoint(folder.path / CHECKPOINT, setup, self.reporter)
        if folder.resume:
            self.reporter.notice(
                f"{folder.path} has no checkpoint yet, so it starts from the beginning."
            )
        return TrainState(starting_weights(setup.plan, self.reporter))


def _first_checkpoint(config: Config, folder: RunFolder) -> Path | None:
    """Return the checkpoint of a resumed run or of its first fold, if there is one yet."""
    has_folds = config.data and config.data.folds
    path = folder.path / (fold_name(0) if has_folds else "") / CHECKPOINT
    return path if folder.resume and path.exists() else None


def _check_norms(plan: Plan, ranks: Ranks) -> None:
    """Refuse batches that give a batch norm one value per channel, which has no spread."""
    if plan.batch_size >= 2 * ranks.size:
        return
    for norm in learning_norms(plan.spec.network):
        if all(size == 1 for size in norm.site.shape[:-1]):
            each = " on each rank" if ranks.size > 1 else ""
            raise InputError(
                f"batches of {plan.batch_size} are too small for the batch norm at "
                f"{norm.site.place}, which needs 2 samples{each}; use {2 * ranks.size} or more",
                place="training.batch_size",
            )
