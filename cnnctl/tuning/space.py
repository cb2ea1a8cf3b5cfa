"""The settings that are searched, and what a point among them changes in the config.

Nothing here moves a sample to another split, or changes what the loss means.
"""

import copy
import json
import math
from collections.abc import Iterator
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from cnnctl.config.overrides import apply_override
from cnnctl.config.places import Keys, format_place
from cnnctl.config.whole import Config
from cnnctl.tasks.recipes.settings import FOR_CONVOLUTIONS, Preset, batch_size, rounded
from cnnctl.tasks.recipes.tables import FOR_LARGE_TABLES, FOR_SMALL_TABLES, MAX_ROWS_TO_TRY
from cnnctl.training.optimizers import Optimizer, Sgd
from cnnctl.training.schedules import Plateau
from cnnctl.tuning.budget import TrialBudget

Point = dict[str, Any]
"""A value for each searched setting.

The learning rate and weight decay are in AdamW's units, so that one range serves every optimizer.
"""
Changes = dict[str, Any]
"""New values by their keys in the config, as `--set` takes them."""

RATES = (1e-5, 0.1)
DECAYS = (1e-3, 10.0)
BATCHES = (16, 256)
MAX_DROPOUT = 0.6
MIN_LENGTH = 0.25
"""A trial trains for at least this share of the config's length."""
SGD_RATE = 100
"""Plain SGD needs a rate this many times Adam's. Momentum adds steps up, and lowers that."""
COUPLED_DECAY = 0.01
"""A decay that is added to the gradient matches AdamW's at this fraction of its value."""
RATE_MISTAKE = 1000
"""The first guess undoes a mistake of this factor in the learning rate."""


class Space:
    """The ranges that are searched around one config, whose defaults must be filled in."""

    def __init__(self, config: Config, samples: int, budget: TrialBudget) -> None:
        self._training = training = config.training
        self._samples = samples
        self._budget = budget
        optimizer, schedule = training.optimizer, training.schedule
        self._dropouts = dict(_dropouts(config.written()["network"], ("network",)))
        own: Point = {
            "learning_rate": optimizer.learning_rate / _rate_unit(optimizer),
            "optimizer": optimizer.type,
            "schedule": schedule.type,
            "weight_decay": optimizer.weight_decay / _decay_unit(optimizer.type),
            "length": 1.0,
            "batch_size": training.batch_size,
            "dropout": max(self._dropouts.values(), default=0),
        }
        self.ranges: dict[str, BaseDistribution] = {
            "learning_rate": FloatDistribution(*RATES, log=True),
            "optimizer": _choice(optimizer.type, "adamw"),
        }
        # A plateau schedule stays, since it may be why the config has a validation split.
        if not isinstance(schedule, Plateau):
            self.ranges["schedule"] = _choice(schedule.type, "cosine", "one_cycle")
        # Regularisation only does harm in a shortened trial, so such trials do not search it.
        if not budget.is_shortened:
            self.ranges |= {
                "weight_decay": FloatDistribution(*DECAYS, log=True),
                "length": FloatDistribution(MIN_LENGTH, budget.stretch, log=True),
                "batch_size": FloatDistribution(*BATCHES, log=True),
            }
            if self._dropouts:
                self.ranges["dropout"] = FloatDistribution(0, MAX_DROPOUT)
        self._all_own = own
        self.own = self.within(own)
        """The point of the user's config."""

    def within(self, point: Point) -> Point:
        """Return the nearest point in the ranges, filling gaps with the user's values."""
        point = self._all_own | point
        return {
            name: min(max(float(point[name]), span.low), span.high)
            if isinstance(span, FloatDistribution)
            else point[name]
            for name, span in self.ranges.items()
        }

    def first_guesses(self, is_flat: bool) -> list[Point]:
        """Return the settings that `init` would try, and the user's config with other rates."""
        rate = self._all_own["learning_rate"]
        nearest = min(rate * RATE_MISTAKE, rate, rate / RATE_MISTAKE, key=_distance_from_usual)
        presets = [FOR_SMALL_TABLES[index] for index in (2, 3, 1, 4)]
        if not is_flat:
            presets = [FOR_CONVOLUTIONS]
        elif self._samples > MAX_ROWS_TO_TRY:
            presets = [FOR_LARGE_TABLES, *presets[:2]]
        usual, *others = map(self._as_point, presets)
        rates = [{"learning_rate": factor * nearest} for factor in (1, 3, 1 / 3, 10)]
        return [self.within(each) for each in (rates[0], usual, *others, *rates[1:])]

    def _as_point(self, preset: Preset) -> Point:
        """Return the point that stands for one of `init`'s presets."""
        size = batch_size(self._samples)
        epochs = preset.training(self._samples, multiplications=1)["epochs"]
        steps = epochs * math.ceil(self._samples / size)
        own_steps, own_epochs = self._training.iterations, self._training.epochs or 1
        return {
            "optimizer": "adamw",
            "learning_rate": preset.learning_rate,
            "weight_decay": preset.weight_decay,
            "schedule": preset.schedule,
            "batch_size": size,
            "length": steps / own_steps if own_steps else epochs / own_epochs,
        }

    def changes(self, point: Point) -> Changes:
        """Return what a point changes in the config, rounded as a person would write it."""
        moved = {name: value for name, value in point.items() if value != self.own[name]}
        training = self._training
        changes = self._optimizer_changes(moved)
        if "schedule" in moved:
            changes["training.schedule"] = moved["schedule"]
        size = training.batch_size
        if "batch_size" in moved:
            size = 2 ** round(math.log2(moved["batch_size"]))
        if size != training.batch_size:
            changes["training.batch_size"] = size
        # Smaller batches make an epoch cost more, and larger ones a step.
        cost = size / training.batch_size if training.iterations else training.batch_size / size
        factor = min(moved.get("length", 1), max(1, self._budget.stretch / max(1, cost)))
        key = "iterations" if training.iterations else "epochs"
        if factor != 1:
            length = max(1, round(rounded(factor * getattr(training, key))))
            changes |= {f"training.{key}": length} if length != getattr(training, key) else {}
        if "dropout" in moved:
            rate = round(moved["dropout"] * 20) / 20
            changes |= {place: rate for place, own in self._dropouts.items() if own != rate}
        return changes

    def _optimizer_changes(self, moved: Point) -> Changes:
        """Return the changes to `training.optimizer`, converted to that optimizer's own units."""
        optimizer = self._training.optimizer
        point = self._all_own | self.own | moved
        # The bottom of the range stands for no decay at all.
        decay = point["weight_decay"] * (point["weight_decay"] > DECAYS[0])
        if "optimizer" in moved:
            rates = {"learning_rate": point["learning_rate"], "weight_decay": decay}
            written = {name: rounded(value) for name, value in rates.items()}
            return {"training.optimizer": {"type": moved["optimizer"]} | written}
        values = {
            "learning_rate": point["learning_rate"] * _rate_unit(optimizer),
            "weight_decay": decay * _decay_unit(optimizer.type),
        }
        return {
            f"training.optimizer.{name}": rounded(value)
            for name, value in values.items()
            if name in moved and rounded(value) != getattr(optimizer, name)
        }


def changed(fields: dict[str, Any], changes: Changes) -> dict[str, Any]:
    """Return a copy of a config's fields with the changes made."""
    fields = copy.deepcopy(fields)
    for place, value in changes.items():
        apply_override(fields, f"{place}={json.dumps(value)}")
    return fields


def _choice(*names: str) -> CategoricalDistribution:
    return CategoricalDistribution(list(dict.fromkeys(names)))


def _rate_unit(optimizer: Optimizer) -> float:
    """Return the factor from AdamW's learning rate to this optimizer's."""
    return SGD_RATE * (1 - optimizer.momentum) if isinstance(optimizer, Sgd) else 1


def _decay_unit(optimizer: str) -> float:
    """Return the factor from AdamW's weight decay to this optimizer's."""
    return 1 if optimizer in ("adamw", "muon") else COUPLED_DECAY


def _distance_from_usual(rate: float) -> float:
    """Return how far a learning rate is from the usual one, on a logarithmic scale."""
    return abs(math.log(rate / FOR_CONVOLUTIONS.learning_rate))


def _dropouts(value: Any, keys: Keys) -> Iterator[tuple[str, float]]:
    """Yield the place and the rate of each dropout layer, however deep in blocks it lies."""
    if isinstance(value, dict) and value.get("type") == "dropout":
        yield format_place((*keys, "rate")), value["rate"]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _dropouts(item, (*keys, key))
