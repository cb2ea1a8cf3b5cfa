"""Running the trial trainings by which `init` chooses a model.

Each task has a recipe, a procedure that proposes candidates (a network with training settings) and
compares them through the `Trials` interface. This module implements that interface on the data of
the `Draft`, the config being built.
"""

import math
from dataclasses import replace
from functools import reduce
from pathlib import Path

from cnnctl.backends.base import Backend
from cnnctl.config.source import read_config
from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.collection import TableRows
from cnnctl.data.config import DataConfig
from cnnctl.data.discover.manifest_file import manifest_columns
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.image_sets import UnreadableImagesError
from cnnctl.data.kinds import kind_of
from cnnctl.data.loading import Dataset, load_dataset
from cnnctl.data.masks.assembly import UnannotatedError
from cnnctl.data.opening import open_source
from cnnctl.data.shortcuts.search import ShortcutError
from cnnctl.data.splits.split import Split
from cnnctl.data.splits.splitter import Fold
from cnnctl.drafting.draft import Draft
from cnnctl.drafting.runner import TrialRunner, make_folds
from cnnctl.drafting.table_source import leave_out_giveaways
from cnnctl.inference.spec import Model
from cnnctl.metrics.base import MetricState
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.metrics.scores import Scores
from cnnctl.network.network import Network
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.runs.setup import set_up
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.tasks.recipes.backbones import BackboneOption
from cnnctl.tasks.recipes.base import Candidate, Effort, Fields, Trials
from cnnctl.tasks.recipes.costs import forward_cost
from cnnctl.training.context import Context
from cnnctl.training.head import feature_extractor
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.ridge import left_out_scores, ridge_head, solve_head

ENOUGH_SCORED = 1000
MAX_SKIPPED = 0.1
"""More unreadable images than this share are a mistake to show, not a few bad files."""


class DraftTrials(Trials):
    """Loads a draft's data and runs a recipe's trials on it. No trial sees the test split."""

    def __init__(
        self,
        draft: Draft,
        effort: Effort,
        stated_shape: Shape | None,
        backbones: BackboneOption,
        backend: Backend,
    ) -> None:
        self.effort = effort
        self.stated_shape = stated_shape
        self.backbones = backbones
        self.has_bfloat16 = backend.gains_by_bfloat16
        self.reporter = draft.reporter
        self._draft = draft
        self._runner = TrialRunner(backend, Reporter(draft.reporter), one_thread=True)

    @property
    def spent(self) -> float:
        return self._runner.spent

    def explain(self, subject: str, text: str) -> None:
        self._draft.explain(subject, text)

    def inputs(self) -> ArrayFile | ImageFiles | TableRows | None:
        """Return the training inputs before decoding, or None for a table that names no images."""
        source = self._data_config().train
        path = Path(source.inputs)
        if source.file is None and kind_of(path) == "table" and not manifest_columns(path):
            return None
        return (
            open_source(source, self._draft.task_object.targets, Reporter()).splits["train"].inputs
        )

    def source_sizes(self) -> list[int]:
        """Return the number of samples in each split of the training and the test data."""
        config = self._data_config()
        return [
            len(samples)
            for source in filter(None, (config.train, config.test))
            for samples in open_source(
                source, self._draft.task_object.targets, Reporter()
            ).splits.values()
        ]

    def load(
        self, shape: Shape | None, backbone: Backbone | None = None, data: Fields | None = None
    ) -> Dataset:
        """Load the data, changing the draft and trying again after errors that it can mend.

        It leaves out columns that give the target away, unannotated pictures, and a few unreadable
        images.
        """
        config = self._data_config(data)
        try:
            return load_dataset(
                config,
                self._draft.task_object.targets,
                shape,
                pixel_standard=backbone.pixel_standard if backbone else None,
                reporter=Reporter(self.reporter),
            )
        except ShortcutError as error:
            leave_out_giveaways(self._draft, error)
        except UnannotatedError:
            for source in self._draft.sources.values():
                source["missing_targets"] = "drop"
            keep = 'if they show nothing, set "missing_targets": "class"'
            self.explain("dropped", f"the pictures that nobody has annotated; {keep}")
        except UnreadableImagesError as error:
            if config.skip_unreadable or error.share > MAX_SKIPPED:
                raise
            self._draft.data["skip_unreadable"] = True
            self.explain("skipped", "the images that cannot be read, which each run lists")
        return self.load(shape, backbone, data)

    def plan(self, candidate: Candidate) -> Plan:
        """Return all that is needed to train a candidate: its network, data and settings."""
        config = read_config(self._draft.written(candidate, Path())).config
        assert config.data is not None
        data = candidate.dataset.config.model_copy(update={"augment": config.data.augment})
        return set_up(config, replace(candidate.dataset, config=data)).plan

    def folds(self, candidate: Candidate) -> list[Fold]:
        return make_folds(candidate.dataset, ENOUGH_SCORED)

    def train(self, candidate: Candidate, split: Split) -> Evaluator:
        alone = replace(candidate.dataset, train=split, validation=None, test=None)
        return self._train(self.plan(replace(candidate, dataset=alone)))

    def cross_validate(self, candidate: Candidate) -> Scores:
        plan = self.plan(candidate)
        states = []
        for fold in self.folds(candidate):
            try:
                evaluator = self._train(replace(plan, train=replace(plan.train, rows=fold.train)))
            except RunError:
                return {"loss": math.inf}
            states.append(evaluator.state(replace(plan.train, rows=fold.held_out)))
        return plan.metrics(plan.spec).compute(reduce(MetricState.merge, states))

    def leave_one_out(self, candidate: Candidate) -> Scores:
        """Return the leave-one-out scores of ridge regression on the candidate's features."""
        # Leaving one sample out of a time series would let the model learn from its future.
        if candidate.dataset.config.split == "ordered" and candidate.can_cross_validate:
            return self.cross_validate(candidate)
        plan = replace(self.plan(candidate), validation=None, test=None)
        self._runner.spent += forward_cost(plan.spec.network) * len(plan.train)
        context = Context(self._runner.backend, self._runner.reporter)
        _, left_out = solve_head(ridge_head(plan, starting_weights(plan, Reporter()), context))
        return left_out_scores(plan, left_out)

    def features(self, plan: Plan, split: Split) -> Array:
        """Return what the network, without its last layer, outputs for a split."""
        trunk = Network(plan.spec.network.nodes[:-1])
        self._runner.spent += forward_cost(trunk) * len(split)
        model = Model(plan.spec, starting_weights(plan, Reporter()))
        extractor = feature_extractor(plan, model, trunk, self._runner.backend)
        return extractor.collect(split, reporter=self.reporter)

    def _train(self, plan: Plan) -> Evaluator:
        head, weights = self._runner.start(plan)
        model = head.whole_model(self._runner.train(head.plan, weights))
        return self._draft.task_object.make_evaluator(model, self._runner.backend)

    def _data_config(self, more: Fields | None = None) -> DataConfig:
        return DataConfig.model_validate(self._draft.data_section() | (more or {}))
