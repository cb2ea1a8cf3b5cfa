"""A trial in which the whole backbone learns, and the run that goes on from its weights."""

import timeit
from dataclasses import dataclass, replace

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.errors import RunError
from cnnctl.core.ranks import ALONE
from cnnctl.core.reporter import Reporter
from cnnctl.data.loading import Dataset
from cnnctl.data.split import Splitter
from cnnctl.init.draft import Draft, Start
from cnnctl.init.probing import Answers
from cnnctl.init.trials import FOLDS, rehearse
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.training.confidence import probabilities
from cnnctl.training.fit import fit
from cnnctl.training.frozen import outputs_of
from cnnctl.training.plan import Plan
from cnnctl.training.state import TrainState
from cnnctl.training.stepper import Stepper

FEWEST_UNITS = 120
"""With fewer, those that are held out cannot tell two models apart."""
FEWEST_EPOCHS, MOST_EPOCHS = 5, 30
TRIAL_SHARE = 0.7
"""Of the time; the rest is for going on with more of the samples."""
OVERHEAD = 1.15
"""Of an epoch with its scoring, over its steps alone."""
RATE, LATER_RATE, BATCH = 0.001, 0.0003, 16
AUGMENT = [{"type": "resized_crop", "scale": [0.7, 1.0]}, {"type": "flip"}]


@dataclass(frozen=True)
class Tuned:
    draft: Draft
    """Of the run that goes on from the trial."""
    answers: Answers
    epochs: int


def fine_tune(
    draft: Draft,
    backbone: Backbone,
    dataset: Dataset,
    backend: Backend,
    seconds: float,
    reserve: float,
) -> Tuned | None:
    """None if the time is too short. `reserve` is what must be left of it should the trial lose."""
    trial = _drafted(draft, backbone, dataset)
    trial.training = _settings(draft, 1, RATE)
    plan = rehearse(trial, dataset).plan
    epoch = OVERHEAD * plan.length.per_epoch * step_seconds(plan, backend)
    affordable = min(TRIAL_SHARE * seconds, seconds - reserve) / (epoch * (1 - 1 / FOLDS))
    if (epochs := min(MOST_EPOCHS, int(affordable))) < FEWEST_EPOCHS:
        return None
    trial.training = _settings(draft, epochs, RATE)
    if has_own := dataset.validation is not None:
        train = dataset.train
        classes = train.all_targets if draft.kind.has_classes else None
        inner, outer = Splitter(np.asarray(train.all_units), classes, 0).fold(train.rows, 0, FOLDS)
        parts = replace(train, rows=inner), replace(train, rows=outer)
        dataset = replace(dataset, train=parts[0], validation=parts[1])
    else:  # by the loader, whose lineage then keeps the run's validation part among the unlearnt
        trial.data["validation_rate"] = 1 / FOLDS
        dataset = trial.reload(dataset.preprocessing.input_shape)
    plan, part = rehearse(trial, dataset).plan, dataset.validation
    assert part is not None
    plan = replace(plan, test=None)
    try:
        state = TrainState(starting_weights(plan, Reporter()))
        model = fit(state, plan, _Progress(draft.reporter), backend).model
    except RunError:  # it diverged
        return None
    outputs = outputs_of(plan.spec.network, model.weights, plan.spec, part, backend)
    if link := plan.spec.objective.link:
        outputs = probabilities(outputs, link)
    later = max(1, int(epochs * (1 - 1 / FOLDS) * (1 - TRIAL_SHARE) / TRIAL_SHARE))
    trial.training, trial.seconds = _settings(draft, later, LATER_RATE), later * epoch
    trial.start = Start(model, dataset.lineage)
    if not has_own:
        trial.data["validation_rate"] = 0.5 / FOLDS if link else 0.0
    return Tuned(trial, Answers(plan.spec.task, part, outputs), epochs)


def step_seconds(plan: Plan, backend: Backend) -> float:
    stepper = Stepper(plan, backend, ALONE)
    stepper.runner.load(plan.spec.network.initialize(plan.training.seed))
    return min(timeit.repeat(lambda: stepper.advance(0.0), number=1, repeat=3))


def _drafted(draft: Draft, backbone: Backbone, dataset: Dataset) -> Draft:
    network = {
        "input": list(dataset.preprocessing.input_shape),
        "pretrained": backbone.name,
        "freeze": False,
        "freeze_batch_norm": False,
        "trunk_rate_scale": 0.5,
    }
    data = draft.data | ({"augment": AUGMENT} if draft.kind.bears_shifts else {})
    return replace(draft, network=network, data=data, backbone=backbone)


def _settings(draft: Draft, epochs: int, rate: float) -> dict[str, object]:
    smoothing = {"label_smoothing": 0.1} if draft.kind.has_classes else {}
    return draft.training | {
        "epochs": epochs,
        "batch_size": BATCH,
        "optimizer": {"type": "adamw", "learning_rate": rate, "weight_decay": 0.05},
        "schedule": {"type": "one_cycle", "rise": 0.15},
        "loss": smoothing | draft.training.get("loss", {}),
    }


class _Progress(Reporter):
    """Shows a trial's steps as one bar, and none of its epochs."""

    def training_began(self, step: int, total: int, per_epoch: int) -> None:
        self._total = total

    def stepped(self, step: int, loss: float) -> None:
        self.progress("Fine-tuning", min(step, self._total - 1), self._total)

    def training_ended(self) -> None:
        self.progress("Fine-tuning", self._total, self._total)
