"""Targets in three forms: as the user's file holds them, their encoding, and encoded for training.

These are `RawTargets`, `TargetCoding` (a coding, for short) and `Targets`.
"""

import operator
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import listing
from cnnctl.data.labels import factorize, in_natural_order, label_name
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.tables.csv_writer import as_typed

MAX_CLASSES = 100_000
LABEL_SEPARATORS = re.compile(r"[;|,]")
LABEL_END = "\x01"
"""This ends each label that had a row of its own, since such a label may hold commas and spaces."""
ALL_SEPARATORS = ";|, "


@dataclass(frozen=True)
class RawTargets:
    """Targets as a source holds them: numbers or text, [samples, columns]."""

    values: Array
    origin: str
    columns: list[str] = field(default_factory=list)
    """The columns' names, where they have any."""
    lines: Array | None = None
    """Each sample's line, if they come from a table."""
    masks: Array | None = None
    """The paths of the masks that show where each picture's label applies."""

    def select(self, rows: Array) -> Self:
        lines = None if self.lines is None else self.lines[rows]
        masks = None if self.masks is None else self.masks[rows]
        return replace(self, values=self.values[rows], lines=lines, masks=masks)

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The names of the distinct values, and each value's index among them."""
        return factorize(self.values)

    def fault(self, message: str, row: int | None = None) -> InputError:
        """Return an error that names the source, and the row's place in it."""
        place = None
        if row is not None:
            place = f"row {row}" if self.lines is None else f"line {self.lines[row]}"
        return InputError(message, file=self.origin, place=place)

    def numbers(self) -> Array:
        """Return the values as float64, refusing any that is not a finite number."""
        try:
            numbers = self.values.astype(np.float64)
        except ValueError as error:
            found = listing(in_natural_order(set(self.distinct[0])), 5)
            raise self.fault(f"this task needs numbers as targets, but has {found}") from error
        self.require(np.isfinite(numbers), "every target must be a finite number")
        return numbers

    def require(self, holds: Array, rule: str) -> None:
        """Refuse the first target whose flag in `holds` is not set, quoting the `rule`."""
        if not holds.all():
            row, column = np.argwhere(~holds)[0]
            raise self.fault(f"the target is {self.values[row, column]}, but {rule}", int(row))

    def labels(self, renames: dict[str, str]) -> tuple[list[str], Array]:
        """Return the label names and each sample's index, from labels or from one-hot rows."""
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
            names, codes = self.distinct
        else:
            cells, codes = self.distinct
            names = [as_typed(cell.removesuffix(LABEL_END)) for cell in cells]
        return [renames.get(name, name) for name in names], codes

    @property
    def are_flags(self) -> bool:
        """Whether multilabel targets come as columns of 0 and 1, and not as lists in text."""
        return self.values.shape[1] > 1 or self.values.dtype.kind in "biuf"

    def guess_separators(self) -> str:
        """Guess which characters separate the labels in these cells of the training data."""
        text = "" if self.are_flags else "".join(self.distinct[0])
        if LABEL_END in text:
            return ";|," if ";" in text or "|" in text else ";|"
        return ";|," if self.are_flags or LABEL_SEPARATORS.search(text) else ALL_SEPARATORS

    def label_sets(self, renames: dict[str, str], separators: str) -> tuple[list[str], Array]:
        """Return the label names and a 0/1 column for each, from columns or lists like `a;b`."""
        if self.are_flags:
            flags = self.numbers()
            self.require((flags == 0) | (flags == 1), "a multilabel target is 0 or 1")
            names = self.columns or [str(index) for index in range(flags.shape[1])]
            return [renames.get(name, name) for name in names], flags
        cells, codes = self.distinct
        characters = re.escape(LABEL_END + separators) + (r"\s" if " " in separators else "")
        pattern = re.compile(f"[{characters}]")
        sets = [{label_name(word) for word in pattern.split(cell)} - {""} for cell in cells]
        names = in_natural_order(set().union(*sets))
        flags = np.array([[name in labels for name in names] for labels in sets], bool)
        return [renames.get(name, name) for name in names], flags[codes]


class TargetCoding(StrictModel):
    """What a model's outputs mean."""

    task: str
    """The name of the model's task."""
    names: list[str] = Field(default=[])
    """The class or target of each output."""
    renames: dict[str, str] = Field(default={})
    """New names for the labels in the data."""
    separators: str | None = Field(default=None, exclude_if=operator.not_)
    """The characters that separate several labels in one cell, as the training data had them."""
    positive: int | None = None
    """The index of the positive class, for precision and recall, if there are two classes."""
    positive_is_guess: bool = Field(default=False, exclude_if=operator.not_)
    """Whether `positive` is merely the rarer class, which is no ground for a threshold."""
    mean: list[float] = Field(default=[])
    """The mean of each regression target over the training split."""
    deviation: list[float] = Field(default=[])
    """The deviation of each regression target over the training split."""
    masks: MaskCoding | None = Field(default=None, exclude_if=operator.not_)
    """How masks mark the classes, if each pixel has one."""

    @property
    def outputs(self) -> int:
        return len(self.names)


class Questions(NamedTuple):
    """Targets recast as yes-or-no questions, such as "is it a cat?".

    They serve to find shortcuts: incidental features, like a file format, that predict the target.
    """

    samples: Array
    indices: Array
    """Sample `samples[i]` answers question `indices[i]` with yes."""
    names: list[str]
    """The subject of each question, in words."""


@dataclass(frozen=True, eq=False)
class Targets:
    """The coded targets of some samples. A task subclasses it to say what its targets are."""

    values: Array
    """An entry for each sample. Ragged targets, such as masks or boxes, are an array of objects."""

    @classmethod
    def empty(cls, count: int) -> Self:
        """Return the targets of `count` samples that have none."""
        return cls(np.zeros((count, 0), np.float32))

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Array | slice) -> Self:
        """Return the targets of these rows."""
        return replace(self, **{key: array[rows] for key, array in self._arrays().items()})

    def where(self, keeps: Array, other: Self) -> Self:
        """Return these targets for the samples that are flagged, and those of `other` elsewhere."""
        arrays = {key: array.copy() for key, array in other._arrays().items()}
        for key, array in self._arrays().items():
            arrays[key][keeps] = array[keeps]
        return replace(self, **arrays)

    def _arrays(self) -> dict[str, Any]:
        """Return the fields that are arrays, each of which must have a row for each sample."""
        return {key: each for key, each in vars(self).items() if isinstance(each, np.ndarray)}

    def batch(self, rows: Array | slice) -> Array:
        """Return what the loss reads for these rows, as one rectangular array."""
        return self.values[rows]

    def digest(self) -> bytes:
        """Return bytes that change if any target does, for the data's fingerprint."""
        if self.values.dtype != object:
            return self.values.tobytes()
        return b"".join(each.nbytes.to_bytes(8) + each.tobytes() for each in self.values)

    @property
    def labels(self) -> Array | None:
        """Each sample's class or row of label flags, if the targets are such categories."""
        return None

    @property
    def strata(self) -> Array | None:
        """Each sample's class, if it has exactly one, by which splits are stratified."""
        return None

    def questions(self, coding: TargetCoding) -> Questions:
        """Return the targets as yes-or-no questions, for finding features that give them away."""
        raise NotImplementedError

    def balanced_weights(self, classes: int) -> Array:
        """Return a weight for each class that makes all classes count alike in the loss."""
        raise NotImplementedError

    def texts(self, coding: TargetCoding) -> list[str]:
        """Return each sample's target as the user knows it."""
        return [""] * len(self)
