"""Any number of labels for each sample."""

from collections.abc import Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import counted, listing
from cnnctl.data.config import DataConfig
from cnnctl.data.labels import in_natural_order
from cnnctl.data.targets import ALL_SEPARATORS, RawTargets, TargetCoding
from cnnctl.tasks.base import CORRECT, Outcome, Tally
from cnnctl.tasks.labels import LabelTask, gather_labels, label_indices

EVEN_ODDS = 0.5


class Multilabel(LabelTask):
    name = "multilabel"
    takes_empty = True
    losses = ("binary_cross_entropy", "squared_error", "mean_squared_error")
    link = "sigmoid"
    meaning = "the probability of each of `classes`, independently"
    sections = ("classes", "mistakes")
    remark = "A sample is accurate only if all its labels are right."

    @classmethod
    def name_outputs(cls, config: DataConfig, sources: Sequence[RawTargets]) -> TargetCoding:
        marks = sources[0].guess_separators()
        found, renames = gather_labels(config, sources, lambda raw: raw.label_sets({}, marks)[0])
        names, train = in_natural_order(set().union(*found)), sources[0]
        if not names:
            raise train.fault("holds no label at all")
        if train.columns and train.values.shape[1] > 1:
            names = list(dict.fromkeys(renames.get(name, name) for name in train.columns))
        return TargetCoding(task=cls.name, names=names, renames=renames, separators=marks)

    @classmethod
    def encode(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        names, flags = raw.label_sets(coding.renames, _separators(coding))
        if raw.values.shape[1] > 1 and set(coding.names) - set(names):
            raise raw.fault(f"has the labels {listing(names)}, not {listing(coding.names)}")
        targets = np.zeros((len(flags), coding.outputs), np.float32)
        for column, index in enumerate(label_indices(coding, names, raw)):
            targets[:, index] = np.maximum(targets[:, index], flags[:, column])
        return targets

    @staticmethod
    def occurrences(targets: Array, labels: int) -> Array:
        return np.asarray(np.count_nonzero(targets, axis=0))

    def describe_outputs(self) -> str:
        return counted(len(self.names), "label")

    def decide(self, outputs: Array) -> Array:
        return outputs >= (self.threshold or EVEN_ODDS)

    def count(self, tally: Tally, outputs: Array, targets: Array) -> None:
        chosen, true = self.decide(outputs), targets > 0
        tally.sums[CORRECT] += (chosen == true).all(axis=1).sum()
        tally.table += [flags.sum(axis=0) for flags in (chosen & true, chosen, true)]

    def observe(self, outcome: Outcome, positions: slice, outputs: Array, targets: Array) -> None:
        chosen = self.decide(outputs)
        is_wrong = chosen != (targets > 0)
        outcome.confidence[positions] = np.where(chosen, outputs, 1 - outputs).prod(axis=1)
        outcome.answers[positions], outcome.errors[positions] = outputs, is_wrong.any(axis=1)
        outcome.badness[positions] = np.where(is_wrong, abs(outputs - targets), -1).max(axis=1)

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        true = np.asarray(outcome.part.targets)[position] > 0
        flags = {"true": true, "predicted": self.decide(outcome.answers[position])}
        return {
            key: listing([self.names[index] for index in np.flatnonzero(chosen)]) or "(none)"
            for key, chosen in flags.items()
        } | {"confidence": f"{outcome.badness[position]:.1%}"}


def _separators(coding: TargetCoding) -> str:
    """A model of format 1 or 2 stored none, but a character inside a label cannot be one."""
    labels = "".join([*coding.names, *coding.renames])
    return coding.separators or "".join(mark for mark in ALL_SEPARATORS if mark not in labels)
