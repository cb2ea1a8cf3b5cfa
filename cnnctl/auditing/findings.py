"""All the checks, and what they found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cnnctl.auditing.frozen import Freezer
from cnnctl.auditing.labels import (
    LIKELY,
    POSSIBLE,
    Suspect,
    judge_labels,
    label_of,
    why_not_checked,
)
from cnnctl.auditing.noise import spread
from cnnctl.auditing.oddities import Oddity, find_blank, find_odd
from cnnctl.auditing.opinions import find_neighbours
from cnnctl.auditing.samples import Samples
from cnnctl.auditing.views import look_at
from cnnctl.core.text import listing
from cnnctl.data.archives import naming_archives
from cnnctl.figures.thumbnails import is_picture

SAME_VALUE = 0.1
"""Within this share of their deviation, the targets of copies agree."""
WEAK_AGREEMENT = 0.7
MIN_GAIN = 0.25
"""The share of the mistakes of always giving the commonest label that the features must avoid."""
MAX_WRONG_VALUES = 0.25


@dataclass
class Findings:
    """Samples are known by their numbers."""

    samples: Samples
    features: str
    copies: list[list[int]]
    """Those that disagree first, then those that span parts, then the largest."""
    conflicts: list[list[int]]
    crossing: list[list[int]]
    blank: list[int]
    odd: list[Oddity]
    suspects: list[Suspect] = field(default_factory=list)
    agreement: float | None = None
    """None if the labels were not checked."""
    unchecked: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def likely(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.chance > LIKELY]

    @property
    def possible(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if POSSIBLE <= suspect.chance <= LIKELY]

    def label(self, number: int) -> Any:
        samples = self.samples
        return label_of(samples, samples.targets[number]) if _has_labels(samples) else None

    def written(self) -> dict[str, Any]:
        """As `audit --json` gives it."""
        samples, name = self.samples, self.samples.name
        suspects = [
            {"input": name(number), "label": self.label(number), "suggested": suggested}
            | {"chance": round(chance, 4), "part": samples.roles[number]}
            for number, suggested, chance in self.suspects
        ]
        sets = {
            "duplicates": self.copies,
            "conflicting_duplicates": self.conflicts,
            "duplicates_across_parts": self.crossing,
        }
        return {
            "task": samples.task.name,
            "samples": {role: len(part) for role, part in samples.parts.items()},
            "features": self.features,
            "agreement": self.agreement,
            "likely_wrong": None if self.agreement is None else len(self.likely),
            "possibly_wrong": None if self.agreement is None else len(self.possible),
            "suspect_labels": suspects,
            **{key: [list(map(name, each)) for each in found] for key, found in sets.items()},
            "unreadable": list(samples.unreadable),
            "unreadable_reasons": samples.unreadable,
            "blank": list(map(name, self.blank)),
            "odd": [{"input": name(number), "reason": reason} for number, reason in self.odd],
            "not_checked": self.unchecked,
            "remarks": self.remarks,
        }


def examine(samples: Samples, own_backbone: str | None, freezer: Freezer) -> Findings:
    task, reporter = samples.task, freezer.reporter
    views = look_at(samples, own_backbone, freezer)
    neighbours = find_neighbours(views.looks, samples.group_ids, reporter)
    blank = find_blank(samples).tolist()
    expected = set(blank)
    if not task.has_gradients:  # a faulty sample is meant to be odd
        expected.update(np.flatnonzero(samples.targets).tolist())
    odd = [each for each in find_odd(samples, views, neighbours) if each.number not in expected]
    found = Findings(samples, views.title, *_copies(samples), blank=blank, odd=odd)
    found.remarks = list(map(naming_archives, samples.remarks))
    if is_picture(samples.form) and not views.is_pretrained:
        found.remarks.append(
            "with no pretrained network, far fewer wrong labels and odd pictures are found; "
            "run audit again when online"
        )
    if reason := why_not_checked(samples):
        found.unchecked.append(reason)
        return found
    if views.points is not views.looks:
        neighbours = find_neighbours(views.points, samples.group_ids, reporter)
    found.suspects, found.agreement, small = judge_labels(samples, views, neighbours, reporter)
    if small:
        found.unchecked.append(f"the labels of classes with too few samples: {listing(small)}")
    if is_blind := _is_blind(found, found.agreement):
        found.suspects = [each._replace(chance=LIKELY * each.chance) for each in found.suspects]
    if is_blind or found.agreement < WEAK_AGREEMENT:
        found.remarks.append(
            "the labels are hard to predict from these features, so wrong ones can hide, and a "
            "suspect may only be a hard sample"
        )
    return found


def _is_blind(found: Findings, agreement: float) -> bool:
    """Whether the features say so little that any rare target passes for a wrong one."""
    samples = found.samples
    if samples.task.takes_numbers:
        return len(found.likely) > MAX_WRONG_VALUES * len(samples)
    commonest = np.unique(samples.targets, axis=0, return_counts=True)[1].max() / len(samples)
    return bool(agreement - commonest < MIN_GAIN * (1 - commonest))


def _has_labels(samples: Samples) -> bool:
    task = samples.task
    return task.has_targets and task.has_gradients and not task.takes_masks


def _copies(samples: Samples) -> tuple[list[list[int]], list[list[int]], list[list[int]]]:
    """All sets of copies, those whose labels differ, and those that span parts."""
    _, codes, sizes = np.unique(samples.copies, return_inverse=True, return_counts=True)
    members: dict[int, list[int]] = {}
    for number in np.flatnonzero(sizes[codes] > 1).tolist():
        members.setdefault(codes[number], []).append(number)
    targets = samples.targets if _has_labels(samples) else np.zeros(len(samples))
    slack = SAME_VALUE * spread(targets) if samples.task.takes_numbers else 0
    sets = sorted(
        (
            bool((np.ptp(targets[each], axis=0) <= slack).all()),
            samples.roles[each[0]] == samples.roles[each[-1]],
            -len(each),
            each,
        )
        for each in members.values()
    )
    return (
        [each for *_, each in sets],
        [each for agrees, *_, each in sets if not agrees],
        [each for _, is_in_one_part, _, each in sets if not is_in_one_part],
    )
