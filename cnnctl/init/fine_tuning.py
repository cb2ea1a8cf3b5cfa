"""A trial in which a backbone learns, and is then frozen under a ridge head like any other.

That head, on several stages, does better than the one that the backbone learnt with.
"""

import timeit
from dataclasses import dataclass, replace

from cnnctl.backends.base import Backend
from cnnctl.core.errors import RunError
from cnnctl.core.ranks import ALONE
from cnnctl.core.reporter import Reporter
from cnnctl.data.leaks.history import NEW
from cnnctl.data.loading import Dataset
from cnnctl.inference.forward import ForwardPass
from cnnctl.inference.spec import Model
from cnnctl.init.draft import Draft, Start
from cnnctl.init.probing import OutOfFold, richest_network, sample_count
from cnnctl.init.trials import FOLDS, fit, rehearse, trial_splitter
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.training.context import Context
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState
from cnnctl.training.stepper import Stepper

MIN_UNITS = 120
"""With fewer, those that are held out cannot tell two models apart."""
MIN_EPOCHS, MAX_EPOCHS = 5, 20
SOLVING_EPOCHS = 2
"""What the ridge head costs, here and again in `train`, in epochs."""
CALIBRATION_SAMPLES = 80


@dataclass(frozen=True)
class Tuned:
    draft: Draft
    """Of the run that solves the head again, with the trial's weights."""
    answers: OutOfFold
    epochs: int


def fine_tune(
    draft: Draft, backbone: Backbone, dataset: Dataset, backend: Backend, seconds: float
) -> Tuned | None:
    """None if too few epochs fit the seconds, or if training diverges."""
    split = _with_held_out(draft, dataset)
    plan = _learning_plan(draft, backbone, split, 1)
    epoch = plan.length.per_epoch * step_seconds(plan, backend)
    if (epochs := min(MAX_EPOCHS, int(seconds / epoch) - SOLVING_EPOCHS)) < MIN_EPOCHS:
        return None
    plan, reporter = _learning_plan(draft, backbone, split, epochs), _Progress(draft.reporter)
    network = richest_network(draft, backbone, dataset) | {"weights": "trial"}
    training = draft.training | {"solver": "ridge"}
    draft = replace(draft, backbone=backbone, network=network, training=training)
    try:
        learnt = fit(plan, backend, reporter)
        model, answers = _solve(draft, learnt.head.whole_model(learnt.model), split, backend)
    except RunError:
        return None
    draft.start = Start(model, split.history)
    draft.seconds = epoch * (1 - len(dataset.train) / sample_count(dataset))
    if draft.kind.objective.link and not dataset.validation:
        # The lineage makes the split take these from among the samples that were held out here.
        rate = min(1 / FOLDS, CALIBRATION_SAMPLES / len(dataset.train))
        draft.data = draft.data | {"validation_rate": float(f"{rate:.2g}")}
    return Tuned(draft, answers, epochs)


def step_seconds(plan: Plan, backend: Backend) -> float:
    stepper = Stepper(plan, backend, ALONE)
    stepper.runner.load(plan.spec.network.initialize(plan.training.seed))
    return min(timeit.repeat(lambda: stepper.advance(0.0), number=1, repeat=3))


def _with_held_out(draft: Draft, dataset: Dataset) -> Dataset:
    """A fold of the training part as the validation part, and no test part."""
    train, splits = dataset.train, dataset.history.splits.copy()
    inner, outer = trial_splitter(draft, train).k_fold(train.rows, FOLDS)[0]
    splits[outer] = NEW  # so a later run may learn from them or validate on them
    return replace(
        dataset,
        train=replace(train, rows=inner),
        validation=replace(train, rows=outer),
        test=None,
        history=replace(dataset.history, splits=splits),
    )


def _learning_plan(draft: Draft, backbone: Backbone, dataset: Dataset, epochs: int) -> Plan:
    shape = list(dataset.preprocessing.input_shape)
    # The first stages are the dearest to train, and have the least to learn.
    network = {"input": shape, "pretrained": backbone.name, "freeze": 2, "trunk_rate_scale": 0.2}
    augment = [{"type": "pad_crop", "padding": shape[0] // 14}, {"type": "flip"}]
    data = draft.data | ({"augment": augment} if draft.kind.bears_shifts else {})
    smoothing = {"label_smoothing": 0.1} if draft.kind.has_classes else {}
    training = {
        "epochs": epochs,
        "batch_size": 16,
        "optimizer": {"type": "adamw", "learning_rate": 0.001, "weight_decay": 0.05},
        "schedule": {"type": "one_cycle", "rise": 0.15},
        "loss": smoothing | draft.training.get("loss", {}),
    }
    learning = replace(draft, network=network, data=data, training=training)
    return rehearse(learning, replace(dataset, validation=None)).plan


def _solve(draft: Draft, tuned: Model, split: Dataset, backend: Backend) -> tuple[Model, OutOfFold]:
    plan = rehearse(draft, split).plan
    network = plan.spec.network
    unsolved = {f"{network.nodes[-1].path}.{name}" for name in ("weight", "bias")}
    arrays = network.name_arrays(network.initialize(0))
    learnt = tuned.spec.network.name_arrays(tuned.weights)
    weights = network.flatten(arrays | {name: learnt[name] for name in arrays.keys() - unsolved})
    fitted = plan.solver.fit(TrainState(weights), plan, Context(backend, Reporter(draft.reporter)))
    head, features = fitted.model, fitted.head.plan.validation
    assert features is not None and split.validation is not None
    outputs = ForwardPass(head, backend).collect(features)
    return fitted.head.whole_model(head), OutOfFold(plan.spec, split.validation, outputs)


class _Progress(Reporter):
    """Shows a trial's steps as one bar, and none of its epochs."""

    def training_began(self, step: int, total: int, per_epoch: int) -> None:
        self._total = total

    def stepped(self, step: int, loss: float) -> None:
        self.progress("Fine-tuning", min(step, self._total - 1), self._total)

    def training_ended(self) -> None:
        self.progress("Fine-tuning", self._total, self._total)
