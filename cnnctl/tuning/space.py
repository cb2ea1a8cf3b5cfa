"""The settings that are searched, and what a point among them changes in the config.

Nothing here moves a sample to another part, or changes what the loss means.
"""

import math
from collections.abc import Iterator
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from cnnctl.config.places import Keys, format_place
from cnnctl.config.whole import Config
from cnnctl.init.recipes import FOR_MAPS, Recipe, batch_size, settings
from cnnctl.init.tables import FOR_LARGE_TABLES, FOR_SMALL_TABLES, MAX_ROWS_TO_TRY
from cnnctl.training.optimizers import Optimizer, Sgd
from cnnctl.training.schedules import Plateau
from cnnctl.tuning.design import Design

Point = dict[str, Any]
"""Its rate and decay are as AdamW counts them, so that one range serves every optimizer."""
Changes = dict[str, Any]
"""New values by their places, as `--set` takes them."""

RATES, DECAYS, BATCHES, MAX_DROPOUT = (1e-5, 0.1), (1e-3, 10.0), (16, 256), 0.6
SHORTEST = 0.25
SGD_RATE = 100
"""How much larger a rate plain SGD needs than Adam. Momentum adds steps up, and lowers it."""
COUPLED_DECAY = 0.01
"""How much smaller a decay does as much when it is a part of the gradient."""
FAR_OFF = 1000


class Space:
    def __init__(self, config: Config, samples: int, design: Design) -> None:
        """`config` has its defaults filled in."""
        self._training = training = config.training
        self._samples, self._design = samples, design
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
        # Without its plateau, a config might lose its validation part.
        if not isinstance(schedule, Plateau):
            self.ranges["schedule"] = _choice(schedule.type, "cosine", "one_cycle")
        # What guards against overfitting only does harm in a run that is cut short.
        if not design.is_shortened:
            self.ranges |= {
                "weight_decay": FloatDistribution(*DECAYS, log=True),
                "length": FloatDistribution(SHORTEST, design.stretch, log=True),
                "batch_size": FloatDistribution(*BATCHES, log=True),
            }
            if self._dropouts:
                self.ranges["dropout"] = FloatDistribution(0, MAX_DROPOUT)
        self._all_own = own
        self.own = self.within(own)
        """The user's config."""

    def within(self, point: Point) -> Point:
        """The nearest point in the ranges. What it leaves open is as in the user's config."""
        point = self._all_own | point
        return {
            name: min(max(float(point[name]), span.low), span.high)
            if isinstance(span, FloatDistribution)
            else point[name]
            for name, span in self.ranges.items()
        }

    def first_guesses(self, is_flat: bool) -> list[Point]:
        """What `init` would try, and the user's config with other rates."""
        rate = self._all_own["learning_rate"]
        nearest = min(rate * FAR_OFF, rate, rate / FAR_OFF, key=_oddness)
        recipes = [FOR_SMALL_TABLES[index] for index in (2, 3, 1, 4)]
        if not is_flat:
            recipes = [FOR_MAPS]
        elif self._samples > MAX_ROWS_TO_TRY:
            recipes = [FOR_LARGE_TABLES, *recipes[:2]]
        usual, *others = map(self._as_point, recipes)
        rates = [{"learning_rate": factor * nearest} for factor in (1, 3, 1 / 3, 10)]
        return [self.within(each) for each in (rates[0], usual, *others, *rates[1:])]

    def _as_point(self, recipe: Recipe) -> Point:
        size, epochs = batch_size(self._samples), settings(recipe, self._samples, 1)["epochs"]
        steps = epochs * math.ceil(self._samples / size)
        own_steps, own_epochs = self._training.iterations, self._training.epochs or 1
        return {
            "optimizer": "adamw",
            "learning_rate": recipe.learning_rate,
            "weight_decay": recipe.weight_decay,
            "schedule": recipe.schedule,
            "batch_size": size,
            "length": steps / own_steps if own_steps else epochs / own_epochs,
        }

    def changes(self, point: Point) -> Changes:
        """Rounded, as a person would write them. A value that is the user's own stays as it is."""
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
        # Smaller batches make an epoch dearer, and larger ones a step.
        dearer = size / training.batch_size if training.iterations else training.batch_size / size
        factor = min(moved.get("length", 1), max(1, self._design.stretch / max(1, dearer)))
        key = "iterations" if training.iterations else "epochs"
        if factor != 1:
            length = max(1, round(_rounded(factor * getattr(training, key))))
            changes |= {f"training.{key}": length} if length != getattr(training, key) else {}
        if "dropout" in moved:
            rate = round(moved["dropout"] * 20) / 20
            changes |= {place: rate for place, own in self._dropouts.items() if own != rate}
        return changes

    def _optimizer_changes(self, moved: Point) -> Changes:
        optimizer, point = self._training.optimizer, self._all_own | self.own | moved
        # The bottom of the range stands for no decay at all.
        decay = point["weight_decay"] * (point["weight_decay"] > DECAYS[0])
        if "optimizer" in moved:
            rates = {"learning_rate": point["learning_rate"], "weight_decay": decay}
            written = {name: _rounded(value) for name, value in rates.items()}
            return {"training.optimizer": {"type": moved["optimizer"]} | written}
        values = {
            "learning_rate": point["learning_rate"] * _rate_unit(optimizer),
            "weight_decay": decay * _decay_unit(optimizer.type),
        }
        return {
            f"training.optimizer.{name}": _rounded(value)
            for name, value in values.items()
            if name in moved and _rounded(value) != getattr(optimizer, name)
        }


def _choice(*names: str) -> CategoricalDistribution:
    return CategoricalDistribution(list(dict.fromkeys(names)))


def _rate_unit(optimizer: Optimizer) -> float:
    return SGD_RATE * (1 - optimizer.momentum) if isinstance(optimizer, Sgd) else 1


def _decay_unit(optimizer: str) -> float:
    return 1 if optimizer in ("adamw", "muon") else COUPLED_DECAY


def _oddness(rate: float) -> float:
    return abs(math.log(rate / FOR_MAPS.learning_rate))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _dropouts(value: Any, keys: Keys) -> Iterator[tuple[str, float]]:
    """The place and the rate of each, however deep in blocks it lies."""
    if isinstance(value, dict) and value.get("type") == "dropout":
        yield format_place((*keys, "rate")), value["rate"]
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _dropouts(item, (*keys, key))
