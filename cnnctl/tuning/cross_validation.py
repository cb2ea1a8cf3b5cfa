"""Cross-validates variants of a config for `tune`, making the data and frozen features once."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cnnctl.config.whole import Config
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError, RunError
from cnnctl.data.leaks.history import TRAINED
from cnnctl.data.loading import Dataset
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import Fold
from cnnctl.drafting.runner import TrialRunner, make_folds, splitter_of
from cnnctl.metrics.base import LOSS, MetricState
from cnnctl.runs.setup import Setup, build_spec
from cnnctl.training.calibration import can_calibrate
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.tuning.budget import TrialBudget, shortened

ENOUGH_SCORED = 2000
"""No further fold is made once the folds hold out this many samples."""
MIN_SAMPLES = 10
MIN_GROUPS = 3
STOPPING_SHARE = 0.1
"""Early stopping watches this share of a fold's training samples, and never the scored ones."""
BLOCKS = 40
"""The held-out samples of all folds are cut into about this many blocks, for a paired test."""
MIN_SCORED = 50
MAX_SCORED = 20_000


class CrossValidation:
    """Trains variants of a config on each fold of its training split."""

    def __init__(self, setup: Setup, runner: TrialRunner) -> None:
        self._setup = setup
        self._runner = runner
        self.folds = _checked_folds(setup.dataset)
        head, weights = runner.start(setup.plan)
        self.plan = head.plan
        """The plan for the layers that learn, on the whole training split."""
        self._arrays = self.plan.spec.network.name_arrays(weights)
        # Each sample of that plan is a row of the training split, or a tile of one.
        self._sources = self.plan.train.sources()
        self._cuts = [self._with_stopping_rows(fold.train) for fold in self.folds]

    def fold_plan(self, config: Config, index: int) -> Plan:
        """Return the model, settings and splits that train a variant of the config on one fold."""
        network = build_spec(config, self._setup.dataset.preprocessing).network
        if self.plan.spec.network is not self._setup.plan.spec.network:
            cut = self.plan.batches.cut(network)
            assert cut is not None
            network = cut[1]
        train, validation = self._cuts[index]
        spec = replace(self.plan.spec, network=network)
        return replace(
            self.plan, spec=spec, training=config.training, train=train, validation=validation
        )

    def run(self, config: Config, budget: TrialBudget) -> Iterator[list[MetricState]]:
        """Train on each fold in turn, and yield the metric state of each held-out block."""
        context = Context(self._runner.backend)
        # Scoring must not take longer than the training that it judges.
        usual = self.fold_plan(self._setup.config, 0)
        seen = int(budget.share * usual.length.total * usual.batch_size)
        most = min(MAX_SCORED, max(MIN_SCORED, seen // 2))
        for index, fold in enumerate(self.folds[: budget.folds]):
            plan = self.fold_plan(config, index)
            training = shortened(plan.training, len(plan.train), budget.share)
            validation = plan.validation and plan.validation.spread(most)
            plan = replace(plan, training=training, validation=validation)
            model = self._runner.train(plan, plan.spec.network.flatten(self._arrays))
            positions = self._positions(fold.held_out)
            positions = positions[:: -(-len(positions) // most)]
            # `train` will calibrate the model, so a trial's overconfidence must not count.
            if can_calibrate(self._setup.plan):
                held_out = replace(plan, validation=self.plan.train.select(positions))
                model = plan.solver.calibrate(model, held_out, context)
            evaluator = plan.evaluator(model, context)
            blocks = self._blocks(positions, BLOCKS // budget.folds)
            states = [evaluator.state(self.plan.train.select(block)) for block in blocks]
            if not all(np.isfinite(state.sums[LOSS]) for state in states):
                raise RunError("training diverged: the loss on left-out samples is not a number")
            yield states

    def _with_stopping_rows(self, rows: Array) -> tuple[Split, Split | None]:
        """Return a fold's samples to learn from, and those for early stopping if it needs any."""
        train = self.plan.train
        if not self._setup.config.training.needs_validation:
            return train.select(self._positions(rows)), None
        splitter = splitter_of(self._setup.dataset)
        training, stopping = splitter.cut(rows, 1 - STOPPING_SHARE, "validation_rate")
        return train.select(self._positions(training)), train.select(self._positions(stopping))

    def _positions(self, rows: Array) -> Array:
        """Return the positions in the plan's training split of these rows, or of their tiles."""
        return np.flatnonzero(np.isin(self._sources.rows, rows))

    def _blocks(self, positions: Array, count: int) -> list[Array]:
        """Cut positions into blocks, of whole groups if possible, whose errors are correlated."""
        groups, ranks = np.unique(self._sources.group_ids[positions], return_inverse=True)
        if len(groups) < MIN_GROUPS:
            ranks = np.arange(len(positions))
        # Keep neighbours in time together. Other files may be sorted by class, so interleave.
        is_ordered = self._setup.dataset.config.split == "ordered"
        blocks = ranks * count // (ranks.max() + 1) if is_ordered else ranks % count
        return [positions[blocks == block] for block in np.unique(blocks)]


def _checked_folds(dataset: Dataset) -> list[Fold]:
    """Return the folds, refusing data of which too little is new to the starting weights."""
    train = dataset.train
    is_unseen = dataset.earlier_splits[train.rows] != TRAINED
    count = int(is_unseen.sum())
    groups = len(np.unique(train.group_ids[is_unseen]))
    is_enough = count >= MIN_SAMPLES and groups >= MIN_GROUPS
    if is_enough and (folds := make_folds(dataset, ENOUGH_SCORED)):
        return folds
    if not is_unseen.all():
        raise InputError(
            "have learnt the training part already, so none of it can score a trial; "
            "tune the config without them",
            place="network.weights",
        )
    raise InputError(
        f"the training part is too small to score trials on, which takes {MIN_SAMPLES} samples "
        f"in {MIN_GROUPS} separate groups; it has {count} in {groups}",
        place="data.train",
    )
