"""Running all of `audit`'s checks on a data set, and the record of what they found."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cnnctl.auditing.dataset import AuditedData
from cnnctl.auditing.features import Description
from cnnctl.auditing.out_of_fold import predict_out_of_fold
from cnnctl.auditing.outliers import find_blank, find_odd
from cnnctl.core.reporter import Reporter
from cnnctl.tasks.label_checks.base import Evidence, Judgement
from cnnctl.training.calibration import probabilities

LIKELY = 0.5
POSSIBLE = 0.1
"""A label is called likely or possibly wrong if the chance of that reaches these values."""
LISTED_SHARE = 0.2
MIN_LISTED = 100
"""The ranking of suspects holds at least that share, and this number, of the samples."""
WEAK_AGREEMENT = 0.7
"""The user is warned if the labels are predicted with a lower accuracy or R² than this."""


class Suspect(NamedTuple):
    """A sample whose label may be wrong, with a better label and the chance that it is wrong."""

    sample: int
    suggested: Any
    chance: float


class CopySet(NamedTuple):
    """Samples that are copies of each other."""

    samples: list[int]
    has_conflict: bool
    """Whether their labels differ."""
    spans_splits: bool


@dataclass
class Findings:
    """What an audit found. Samples are given by their indices in `data`."""

    data: AuditedData
    features: str
    copies: list[CopySet]
    blank: list[int]
    odd: dict[int, str]
    """The outliers, each with the reason why it stands out."""
    remarks: list[str]
    suspects: list[Suspect] = field(default_factory=list)
    agreement: float | None = None
    """How well the other samples predict the labels; None if these were not checked."""
    unchecked: list[str] = field(default_factory=list)

    @property
    def likely(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.chance > LIKELY]

    @property
    def possible(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if POSSIBLE <= suspect.chance <= LIKELY]

    def as_json(self) -> dict[str, Any]:
        """Return the findings as `audit --json` prints them."""
        data = self.data
        suspects = [
            {
                "input": data.name(sample),
                "label": data.label(sample),
                "suggested": suggested,
                "chance": round(chance, 4),
                "part": data.split_names[sample],
            }
            for sample, suggested, chance in self.suspects
        ]
        copies = [(list(map(data.name, each.samples)), each) for each in self.copies]
        return {
            "task": data.check.reader.task,
            "samples": {name: len(split) for name, split in data.splits.items()},
            "features": self.features,
            "agreement": self.agreement,
            "likely_wrong": None if self.agreement is None else len(self.likely),
            "possibly_wrong": None if self.agreement is None else len(self.possible),
            "suspect_labels": suspects,
            "duplicates": [names for names, _ in copies],
            "conflicting_duplicates": [names for names, each in copies if each.has_conflict],
            "duplicates_across_parts": [names for names, each in copies if each.spans_splits],
            "unreadable": list(data.unreadable),
            "unreadable_reasons": data.unreadable,
            "blank": list(map(data.name, self.blank)),
            "odd": [{"input": data.name(at), "reason": reason} for at, reason in self.odd.items()],
            "not_checked": self.unchecked,
            "remarks": self.remarks,
        }


def examine(data: AuditedData, description: Description, reporter: Reporter) -> Findings:
    """Look for copies, blank and odd samples, and wrong labels."""
    blank = find_blank(data)
    is_explained = data.check.may_be_odd(data.targets)
    is_explained[blank] = True
    odd = find_odd(data, description.points, reporter)
    findings = Findings(
        data,
        description.title,
        _copy_sets(data),
        blank,
        odd={sample: reason for sample, reason in odd.items() if not is_explained[sample]},
        remarks=[*data.remarks, *description.remarks],
    )
    # Equal rows of a table can rightly differ in their labels.
    copy_ids = np.arange(len(data)) if data.are_rows else data.copy_ids
    predict = partial(predict_out_of_fold, description.feature_sets, data.group_ids, reporter)
    evidence = Evidence(data.targets, data.preprocessing.targets, data.group_ids, copy_ids, predict)
    judgement = data.check.judge(evidence)
    if isinstance(judgement, str):
        findings.unchecked = [judgement]
        return findings
    findings.suspects = _rank_suspects(data, judgement)
    findings.agreement = judgement.agreement
    findings.unchecked = list(judgement.unchecked)
    if judgement.is_uninformed or judgement.agreement < WEAK_AGREEMENT:
        findings.remarks.append(
            "the labels are hard to predict from these features, so wrong ones can hide, and a "
            "suspect may only be a hard sample"
        )
    return findings


def _rank_suspects(data: AuditedData, judgement: Judgement) -> list[Suspect]:
    """Return the samples whose labels are likeliest wrong, and as many again that follow them."""
    chances = probabilities(judgement.log_odds, "sigmoid")
    count = max(MIN_LISTED, int(LISTED_SHARE * len(data)), 2 * int((chances >= POSSIBLE).sum()))
    if judgement.is_uninformed:
        chances *= LIKELY  # No label is then called likely wrong.
    order = np.argsort(-judgement.log_odds, kind="stable")[:count]
    coding = data.preprocessing.targets
    return [
        Suspect(at, data.check.label(judgement.suggested[at], coding), float(chances[at]))
        for at in order[np.isfinite(judgement.log_odds[order])].tolist()
    ]


def _copy_sets(data: AuditedData) -> list[CopySet]:
    """Return first the sets with conflicts, then those that span splits, then the largest."""
    _, ids, sizes = np.unique(data.copy_ids, return_inverse=True, return_counts=True)
    members = defaultdict(list)
    for sample in np.flatnonzero(sizes[ids] > 1).tolist():
        members[ids[sample]].append(sample)
    sets = list(members.values())
    conflicting = {samples[0] for samples in data.check.conflicting(data.targets, sets)}
    splits = data.split_names
    copies = [
        CopySet(samples, samples[0] in conflicting, splits[samples[0]] != splits[samples[-1]])
        for samples in sets
    ]
    return sorted(
        copies, key=lambda each: (not each.has_conflict, not each.spans_splits, -len(each.samples))
    )
