"""Targets as a user's file holds them, and how a task is asked to code them."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import (
    Field,
)

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.strict import StrictModel
from cnnctl.core.text import listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import factorize, in_natural_order, label_name
from cnnctl.data.masks.coding import MaskCoding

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

    def select(self, rows: Array) -> Self:
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, values=self.values[rows], lines=lines)

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The names of the distinct values, and each value's index among them."""
        return factorize(self.values)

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
            found = listing(in_natural_order(set(self.distinct[0])), 5)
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
            names, codes = self.distinct
        else:
            names, codes = self.distinct
        return [renames.get(name, name) for name in names], codes

    @property
    def are_flags(self) -> bool:
        """Whether multilabel targets come as columns of 0 and 1, and not as lists in text."""
        return self.values.shape[1] > 1 or self.values.dtype.kind in "biuf"

    def guess_separators(self) -> str:
        """The characters that separate the labels in these cells. Only training data is asked."""
        text = "" if self.are_flags else "".join(self.distinct[0])
        if LABEL_END in text:
            return ";|," if ";" in text or "|" in text else ";|"
        return ";|," if self.are_flags or LABEL_SEPARATORS.search(text) else ALL_SEPARATORS

    def label_sets(self, renames: dict[str, str], separators: str) -> tuple[list[str], Array]:
        """Label names and a 0/1 column for each, from such columns or from lists like `a;b`."""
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
    """What the model does."""
    names: list[str] = Field(default=[])
    """The class or target of each output."""
    renames: dict[str, str] = Field(default={})
    """New names for the labels in the data."""
    separators: str | None = Field(default=None, exclude_if=operator.not_)
    """The characters that separate several labels in one cell, as the training data had them."""
    positive: int | None = None
    """Of two classes, the index of the one that precision and recall speak of."""
    positive_is_guess: bool = Field(default=False, exclude_if=operator.not_)
    """Whether `positive` is merely the rarer class, which is no ground for a threshold."""
    mean: list[float] = Field(default=[])
    """The mean of each regression target over the training part."""
    deviation: list[float] = Field(default=[])
    """The deviation of each regression target over the training part."""
    masks: MaskCoding | None = Field(default=None, exclude_if=operator.not_)
    """How masks mark the classes, if each pixel has one."""

    @property
    def outputs(self) -> int:
        return len(self.names)


class TargetReader:
    """What loading needs of a task, before there is a model. This one reads no targets."""

    name: ClassVar[str]
    has_targets: ClassVar[bool] = False
    has_classes: ClassVar[bool] = False
    """Whether each sample has one label, by which a split can stratify."""
    takes_numbers: ClassVar[bool] = False
    takes_masks: ClassVar[bool] = False
    """Whether each pixel has a target. A picture's coded target counts its pixels by class."""
    takes_empty: ClassVar[bool] = False
    """Whether an empty cell is a target like any other, and not a missing one."""
    usual_label: ClassVar[str | None] = None
    """That of the samples in a source without targets, if the task can do with such."""

    @classmethod
    def survey(
        cls, config: DataConfig, sources: Sequence[RawTargets], reporter: Reporter
    ) -> TargetCoding:
        """`name_outputs`, unless a task has more to read, and to tell."""
        return cls.name_outputs(config, sources)

    @classmethod
    def name_outputs(cls, config: DataConfig, sources: Sequence[RawTargets]) -> TargetCoding:
        """Given the targets of every source, the training source first."""
        return TargetCoding(task=cls.name)

    @classmethod
    def measure(cls, coding: TargetCoding, raw: RawTargets, training: Array) -> TargetCoding:
        """The coding, completed from the `training` rows alone."""
        return coding

    @classmethod
    def encode(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        """Int32 class indices, or float32 [samples, outputs]."""
        raise NotImplementedError

    @classmethod
    def learnable(cls, coding: TargetCoding, raw: RawTargets) -> Array | None:
        """Flags the samples that may be trained on, unless all may."""
        return None

    @classmethod
    def audit(cls, coding: TargetCoding, parts: Mapping[str, Array]) -> Iterable[str]:
        """Lines on the coded targets of each part."""
        return ()
