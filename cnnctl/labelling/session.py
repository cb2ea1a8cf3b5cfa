"""A labelling session: what to ask next, what to suggest, and saving the answers."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import on_disk
from cnnctl.data.discover.name_matching import find_names
from cnnctl.data.labels import natural_key
from cnnctl.labelling import random_picks
from cnnctl.labelling.features import FeatureWorker, Points
from cnnctl.labelling.label_file import LabelFile, Rows, checked_label, with_labels
from cnnctl.labelling.learner import clusters, guess
from cnnctl.labelling.review import Review
from cnnctl.metrics.intervals import wilson_interval

GROUP_SIZE = 6
SURE = 0.9
"""A suggestion is offered for confirming from this confidence on."""
SURE_AT_ONCE = 24
USUAL_MARGINS = (0.02, 1)
"""The quantiles between which the margins of the open pictures are taken to lie."""
MAX_COPY_SETS = 200
MAX_LOOKED_AT_FIRST = 500
"""So many labelled pictures are looked at before the others, so that suggestions come soon."""

Item = dict[str, Any]
Section = dict[str, Any]
"""Some `items` that the page shows together, and the `label` that is suggested for them all."""


class Suggestion(NamedTuple):
    label: str | None
    confidence: float | None
    margin: float
    """How little there is to learn from the picture's label. The least is asked first."""


NO_SUGGESTION = Suggestion(None, None, math.inf)


def picture_paths(file: LabelFile, found: Sequence[str], reporter: Reporter) -> dict[str, Path]:
    """Return the pictures that were found and those of the file, in the order to look at them.

    A picture keeps the name that the file has for it, however that is spelt.
    """
    home, named = file.path.parent, list(file.rows)
    meant = find_names(home, [name.replace("\\", "/") for name in named], list(found))
    pairs = chain(zip(found, found, strict=True), zip(named, meant, strict=True))
    names = {os.path.normpath(home / place): name for name, place in pairs}
    paths = {name: on_disk(Path(place), reporter) for place, name in names.items()}
    order = sorted(paths, key=random_picks.lot)
    first = [name for name in order if name in file.labels][:MAX_LOOKED_AT_FIRST]
    return {name: paths[name] for name in (*first, *order)}


class Session:
    """The pictures, their labels and the suggestions. Only one thread may use it at a time."""

    def __init__(
        self, file: LabelFile, worker: FeatureWorker, classes: Sequence[str], review: Review | None
    ) -> None:
        self.file, self.worker, self._classes, self._review = file, worker, classes, review
        self.names = sorted(worker.paths, key=natural_key)
        self._test_order = random_picks.candidates(self.names)
        self._suspects = dict(review.suspects) if review else {}
        self._skipped: set[str] = set()
        self._given: dict[str, str | None] = {}
        """The labels of this session, by which it notices that another program has lost some."""
        self._learnt_from: tuple[Points, dict[str, str]] | None = None
        self._suggestions: dict[str, Suggestion] = {}

    def save(self, labels: Mapping[str, object], skipped: Collection[str] = ()) -> int:
        """Put all these labels on the disk or none, and return how many. None takes one back.

        The `skipped` pictures are asked no more in this session.
        """
        changes: dict[str, str | None] = {}
        for name in (*labels, *skipped):
            if name not in self.worker.paths and name not in self.file.rows:
                raise InputError("is not among the pictures; /items lists them", place=name)
        for name, label in labels.items():
            changes[name] = None if label is None else checked_label(label, name)
            if label and name in self.worker.unreadable and name not in self.file.rows:
                raise InputError(self.worker.unreadable[name], place=name)
        self._skipped = self._skipped.difference(labels).union(skipped)
        rows = with_labels(self.file.rows, changes)
        if not (self._review or random_picks.has_own_split(rows)):
            rows = random_picks.with_split(rows, self._fair_sample(rows))
        if changes:
            self.file.write(rows)
        self._given |= changes
        return len(changes)

    def items(self, names: Iterable[str]) -> list[Item]:
        """Return what is known of these pictures."""
        suggestions, labels = self._learn(), self.file.labels
        items = []
        for name in names:
            suggested, confidence, _ = suggestions.get(name, NO_SUGGESTION)
            if (doubt := self._suspects.get(name)) and labels.get(name) == doubt.label:
                _, suggested, confidence = doubt
            item = {"input": name, "label": labels.get(name), "suggested": suggested}
            items.append(item | {"confidence": confidence and round(confidence, 4)})
        return items

    def listing(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the `items`, and those to show `without_hint`, since a hint would sway a test."""
        tested = set(self._open(self._test_order))
        return {"items": self.items(names), "without_hint": [n for n in names if n in tested]}

    def queue(self, count: int) -> dict[str, Any]:
        """List the pictures that are most worth labelling.

        Suspects come first. Some random picks follow, then a typical picture of each cluster that
        has no label (Hacohen et al., 2022), and then the pictures with the least margin.
        """
        labels, suggestions = self.file.labels, self._learn()
        suspects = [
            name
            for name, doubt in self._suspects.items()
            if labels.get(name) == doubt.label and name not in self._given
        ]
        typical = [members[0] for members in self._clusters() if labels.keys().isdisjoint(members)]
        unsure = sorted(
            self.worker.paths, key=lambda name: suggestions.get(name, NO_SUGGESTION).margin
        )
        wanted = round(random_picks.TEST_SHARE * (len(labels) + count))
        missing = wanted - len(self._fair_sample(self.file.rows))
        at_random = self._open(self._test_order)[: np.clip(missing, 0, math.ceil(count / 2))]
        order = chain(
            (name for name in suspects if self._suspects[name].is_possible),
            self._open([*at_random, *typical, *unsure]),
            suspects,
        )
        return self.listing(
            [name for name in dict.fromkeys(order) if name not in self._skipped][:count]
        )

    def groups(self) -> list[Section]:
        """Return a few typical pictures of each cluster that has no label yet."""
        groups = [each for each in self._clusters() if self.file.labels.keys().isdisjoint(each)]
        shown = (self._confirmable(members)[:GROUP_SIZE] for members in groups)
        return [{"items": self.items(names)} for names in shown if names]

    def sure(self) -> list[Section]:
        """Return a screenful of the surest suggestions, of the class that has most."""
        items = self.items(self._confirmable(self.worker.points.names))
        items = [item for item in items if (item["confidence"] or 0) >= SURE]
        items.sort(key=lambda item: -item["confidence"])
        return [
            {"label": label, "items": [i for i in items if i["suggested"] == label][:SURE_AT_ONCE]}
            for label, _ in Counter(item["suggested"] for item in items).most_common(1)
        ]

    def copies(self) -> list[Section]:
        """Return the sets of copies that the review found."""
        sets = self._review.copies[:MAX_COPY_SETS] if self._review else []
        return [{"items": self.items(names)} for names in sets]

    def status(self) -> dict[str, Any]:
        """Return the counts, and how many suggestions are right among the random picks."""
        labels, worker, judged = self.file.labels, self.worker, self._judge()
        counts = dict.fromkeys(self._classes, 0) | Counter(labels.values())
        unreadable = dict(worker.unreadable)
        return {
            "file": str(self.file.path),
            "is_review": bool(self._review),
            "pictures": len(worker.paths) - len(unreadable),
            "looked_at": len(worker.points.names),
            "labelled": len(labels.keys() & worker.paths.keys() - unreadable.keys()),
            "classes": [{"name": name, "count": count} for name, count in counts.items()],
            "tested": len(random_picks.held_out(self.file.rows)),
            "judged": len(judged),
            "right": sum(judged),
            "interval": wilson_interval(sum(judged) / len(judged), len(judged)) if judged else None,
            "lost": {
                name: each for name, each in self._given.items() if each and name not in labels
            },
            "notices": [*worker.lines, *map(str, filter(None, [worker.failure]))],
        }

    def _judge(self) -> list[bool]:
        """Return whether the suggestion is right, for random picks that are like the open pictures.

        Answering takes the hardest pictures away, and confirming the easiest. So only those picks
        count whose margins lie among the margins of what is left.
        """
        labels = self.file.labels
        made = {name: each for name, each in self._learn().items() if each.label}
        margins = [made[name].margin for name in self._confirmable(made)]
        low, high = np.quantile(margins, USUAL_MARGINS) if margins else (0, math.inf)
        picks = self._fair_sample(self.file.rows) & made.keys() & labels.keys()
        return [
            made[name].label == labels[name] for name in picks if low <= made[name].margin <= high
        ]

    def _open(self, names: Iterable[str]) -> list[str]:
        """Return those of the pictures that still wait for a label."""
        closed = {*self.file.labels, *self._skipped, *list(self.worker.unreadable)}
        return [name for name in names if name not in closed]

    def _confirmable(self, names: Iterable[str]) -> list[str]:
        """Return the open pictures that may be labelled in bulk, which no test picture may."""
        tested = set(self._test_order)
        return [name for name in self._open(names) if name not in tested]

    def _fair_sample(self, rows: Rows) -> set[str]:
        passed = self._skipped.union(list(self.worker.unreadable))
        return random_picks.fair_sample(rows, self._test_order, passed)

    def _clusters(self) -> list[list[str]]:
        names, values, centres = self.worker.points
        found = ([names[at] for at in each.tolist()] for each in clusters(values, centres))
        return [kept for each in found if (kept := [n for n in each if n not in self._skipped])]

    def _learn(self) -> dict[str, Suggestion]:
        """Return the suggestions, fitting them anew if there are new labels or features."""
        points, labels, earlier = self.worker.points, self.file.labels, self._learnt_from
        if not (earlier and earlier[0] is points and earlier[1] is labels):
            self._suggestions, self._learnt_from = _suggest(points, labels), (points, labels)
        return self._suggestions


def _suggest(points: Points, labels: Mapping[str, str]) -> dict[str, Suggestion]:
    known = np.flatnonzero([name in labels for name in points.names])
    classes, codes = np.unique([labels[points.names[at]] for at in known], return_inverse=True)
    if not len(classes):
        return {}
    if len(classes) == 1:  # A second class is likeliest among the pictures that are least alike.
        likeness = points.values @ points.values[known].mean(axis=0)
        suggestions = (Suggestion(None, None, each) for each in likeness.tolist())
    else:
        best, confidences, margins = guess(points.values, known, codes)
        suggestions = (
            Suggestion(*each)
            for each in zip(
                classes[best].tolist(), confidences.tolist(), margins.tolist(), strict=True
            )
        )
    return dict(zip(points.names, suggestions, strict=True))
