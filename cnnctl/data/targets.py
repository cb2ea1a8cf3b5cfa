"""From the targets in a user's file to the numbers that a loss compares, and back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig, Task
from cnnctl.data.labels import DECIMAL, factorize, in_natural_order, label_name

MOST_CLASSES = 100_000
LABEL_SEPARATORS = re.compile(r"[;|,]")


@dataclass(frozen=True)
class RawTargets:
    """Targets as a source holds them: numbers or text, [samples, columns]."""

    values: Array
    origin: str
    columns: list[str] = field(default_factory=list)
    """The columns' names, where they have any."""
    lines: Array | None = None
    """Each sample's line, if they come from a table."""

    def select(self, rows: Array) -> Self:
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, values=self.values[rows], lines=lines)

    def fault(self, message: str, row: int | None = None) -> InputError:
        place = None
        if row is not None:
            place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return InputError(message, file=self.origin, place=place)

    def numbers(self) -> Array:
        """The values as float64."""
        try:
            numbers = self.values.astype(np.float64)
        except ValueError as error:
            found = listing(in_natural_order(set(factorize(self.values)[0])), 5)
            raise self.fault(f"this task needs numbers as targets, but has {found}") from error
        self.require(np.isfinite(numbers), "every target must be a finite number")
        return numbers

    def require(self, holds: Array, rule: str) -> None:
        if not holds.all():
            row, column = np.argwhere(~holds)[0]
            raise self.fault(f"the target is {self.values[row, column]}, but {rule}", int(row))

    def labels(self, renames: dict[str, str]) -> tuple[list[str], Array]:
        """Label names and each sample's index among them, from labels or one-hot rows."""
        width = self.values.shape[1]
        if width > 1:
            hot = self.numbers()
            wrong = ((hot != 0) & (hot != 1)).any(axis=1) | (hot.sum(axis=1) != 1)
            if wrong.any():
                raise self.fault(
                    f"the {width} targets are not one-hot; classification takes one label per "
                    'sample, so the task may be "multilabel" or "regression"',
                    int(wrong.argmax()),
                )
            names, codes = self.columns or [str(index) for index in range(width)], hot.argmax(1)
        elif self.values.dtype.kind == "f":
            self.numbers()
            names, codes = factorize(self.values)
        else:
            names, codes = factorize(self.values)
        return [renames.get(name, name) for name in names], codes

    def label_sets(self, renames: dict[str, str]) -> tuple[list[str], Array]:
        """Label names and a 0/1 column for each, from such columns or from lists like `a;b`."""
        if self.values.shape[1] > 1 or self.values.dtype.kind in "biuf":
            flags = self.numbers()
            self.require((flags == 0) | (flags == 1), "a multilabel target is 0 or 1")
            names = self.columns or [str(index) for index in range(flags.shape[1])]
            return [renames.get(name, name) for name in names], flags
        cells, codes = factorize(self.values)
        separator = LABEL_SEPARATORS if LABEL_SEPARATORS.search("".join(cells)) else r"\s+"
        sets = [{label_name(word) for word in re.split(separator, cell)} - {""} for cell in cells]
        names = in_natural_order(set().union(*sets))
        flags = np.array([[name in labels for name in names] for labels in sets], bool)
        return [renames.get(name, name) for name in names], flags[codes]


class TargetCoding(StrictModel):
    """What a model's outputs mean."""

    task: Task
    """What the model does."""
    names: list[str] = Field(default=[])
    """The class or target of each output."""
    renames: dict[str, str] = Field(default={})
    """New names for the labels in the data."""
    positive: int | None = None
    """Of two classes, the index of the one that precision and recall speak of."""
    mean: list[float] = Field(default=[])
    """The mean of each regression target over the training part."""
    deviation: list[float] = Field(default=[])
    """The deviation of each regression target over the training part."""

    @property
    def outputs(self) -> int:
        return len(self.names)

    def restore(self, outputs: Array) -> Array:
        """Outputs or coded targets in the user's units; regression's come as float64."""
        if self.task != "regression":
            return outputs
        restored: Array = outputs * np.array(self.deviation) + np.array(self.mean)
        return restored

    def encode(self, raw: RawTargets | None) -> Array | None:
        """Int32 class indices, float32 [samples, outputs], or nothing for an autoencoder."""
        if raw is None or self.task == "autoencoder":
            return None
        if self.task == "classification":
            names, codes = raw.labels(self.renames)
            return self._indices(names, raw)[codes]
        if self.task == "multilabel":
            names, flags = raw.label_sets(self.renames)
            if raw.values.shape[1] > 1 and set(self.names) - set(names):
                raise raw.fault(f"has the labels {listing(names)}, not {listing(self.names)}")
            targets = np.zeros((len(flags), self.outputs), np.float32)
            for column, index in enumerate(self._indices(names, raw)):
                targets[:, index] = np.maximum(targets[:, index], flags[:, column])
            return targets
        if raw.values.shape[1] != self.outputs:
            raise raw.fault(f"has {raw.values.shape[1]} targets per sample, not {self.outputs}")
        return np.ascontiguousarray((raw.numbers() - self.mean) / self.deviation, np.float32)

    def standardized(self, raw: RawTargets | None, rows: Array) -> Self:
        """This coding with regression's mean and deviation measured on `rows`."""
        if raw is None or self.task != "regression":
            return self
        numbers = raw.numbers()[rows]
        deviation = np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), 1.0)
        update = {"mean": numbers.mean(axis=0).tolist(), "deviation": deviation.tolist()}
        return self.model_copy(update=update)

    def _indices(self, names: list[str], raw: RawTargets) -> Array:
        index = {name: position for position, name in enumerate(self.names)}
        if unknown := set(names) - set(index):
            raise raw.fault(
                f"has labels that the model does not know: {listing(in_natural_order(unknown))}. "
                f"The data has {listing(in_natural_order(set(names)), 30)}; "
                f"the model has {listing(self.names, 30)}"
            )
        return np.array([index[name] for name in names], np.int32)


def choose_coding(task: Task, config: DataConfig, sources: Sequence[RawTargets]) -> TargetCoding:
    """Name the outputs, given the targets of every source, the training source first."""
    if task == "autoencoder":
        return TargetCoding(task=task)
    train = sources[0]
    if task == "regression":
        width = train.values.shape[1]
        unnamed = ["target"] if width == 1 else [f"target_{index}" for index in range(width)]
        return TargetCoding(task=task, names=train.columns or unnamed)
    read = RawTargets.labels if task == "classification" else RawTargets.label_sets
    found = [set(read(raw, {})[0]) for raw in sources]
    renames = _checked_renames(config, set().union(*found))
    found = [{renames.get(name, name) for name in names} for names in found]
    for raw, names in zip(sources[1:], found[1:], strict=True):
        if names and not names & found[0]:
            raise raw.fault(
                f"has the labels {listing(in_natural_order(names))}, but the training data has "
                f"{listing(in_natural_order(found[0]))}; match them with data.labels"
            )
    classes = in_natural_order(set().union(*found))
    if task == "multilabel":
        if not classes:
            raise train.fault("holds no label at all")
        if train.columns and train.values.shape[1] > 1:
            classes = list(dict.fromkeys(renames.get(name, name) for name in train.columns))
        return TargetCoding(task=task, names=classes, renames=renames)
    _check_classes(in_natural_order(found[0]), train)
    coding = TargetCoding(task=task, names=classes, renames=renames)
    return coding.model_copy(update={"positive": _positive(config, coding, train)})


def _checked_renames(config: DataConfig, labels: set[str]) -> dict[str, str]:
    renames = {label_name(old): label_name(new) for old, new in config.labels.items()}
    if absent := set(renames) - labels:
        raise InputError(
            f"renames {listing(in_natural_order(absent))}, but the data's labels are "
            f"{listing(in_natural_order(labels), 30)}",
            place="data.labels",
        )
    return renames


def _check_classes(classes: list[str], raw: RawTargets) -> None:
    if len(classes) < 2:
        raise raw.fault(f"every sample has the label {classes[0]}; a classifier needs two or more")
    fractional = len(classes) > 20 and any(DECIMAL.fullmatch(name) for name in classes)
    if fractional or len(classes) > min(MOST_CLASSES, max(20, len(raw.values) // 2)):
        raise raw.fault(
            f"{len(raw.values):,} samples have {len(classes):,} different labels "
            f'({listing(classes, 3)}); to predict a number, set "task": "regression"'
        )


def _positive(config: DataConfig, coding: TargetCoding, train: RawTargets) -> int | None:
    if config.positive is not None:
        name = label_name(config.positive)
        if coding.outputs != 2 or name not in coding.names:
            raise InputError(
                f"is {name}, but must be one of exactly two classes; the data has "
                f"{listing(coding.names)}",
                place="data.positive",
            )
        return coding.names.index(name)
    if coding.outputs != 2:
        return None
    return int(np.mean(np.asarray(coding.encode(train))) <= 0.5)
