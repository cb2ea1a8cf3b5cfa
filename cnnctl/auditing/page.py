"""The audit's page, which shows the first findings of each kind and so stays small."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cnnctl.auditing.findings import Findings
from cnnctl.auditing.labels import Suspect
from cnnctl.auditing.wording import (
    Result,
    counts,
    describe_samples,
    format_chance,
    format_label,
    short_name,
)
from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.core.version import VERSION
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.figures.sections import Card
from cnnctl.figures.thumbnails import is_picture, thumbnail
from cnnctl.reporting.page import write_page

MAX_SUSPECTS, MAX_CARDS, MAX_SETS, MAX_IN_SET = 120, 24, 18, 4
MAX_COLUMNS = 12
SKIPPING = ", or set data.skip_unreadable to true."


class Section(NamedTuple):
    key: str
    title: str
    note: str
    total: int
    cards: list[Card]
    sets: list[tuple[list[Card], int]]
    """The first cards of each set of copies, and how many more it has."""


def write_audit_page(
    path: Path, name: str, found: Findings, result: Result, shorten: Callable[[str], str]
) -> None:
    sections = [each for each in _Sections(found).all() if each.total]
    contents = {
        "name": name,
        "version": VERSION,
        "result": result,
        "samples": describe_samples(result),
        "counts": counts(result),
        "sections": sections,
        "anchors": [section.key for section in sections],
        "is_numeric": found.samples.task.takes_numbers,
    }
    write_page(path, "audit.html", contents, shorten)


class _Sections:
    def __init__(self, found: Findings) -> None:
        self._found, self._samples = found, found.samples

    def all(self) -> list[Section]:
        found, possible = self._found, self._found.possible
        shown = {each[0] for each in found.conflicts}
        crossing = [each for each in found.crossing if each[0] not in shown]
        shown |= {each[0] for each in crossing}
        unreadable = [
            Card(short_name(path), [], {"fault": fault})
            for path, fault in list(self._samples.unreadable.items())[:MAX_SUSPECTS]
        ]
        return [
            Section(
                "suspect_labels",
                "Likely wrong labels",
                "The likeliest first. Look before you relabel: an unusual sample can be right.",
                len(found.likely),
                list(map(self._suspect, found.likely[:MAX_SUSPECTS])),
                [],
            ),
            Section(
                "possible",
                "Worth a second look",
                "More likely right than wrong.",
                len(possible),
                list(map(self._suspect, possible[:MAX_CARDS])),
                [],
            ),
            self._sets(
                "conflicting_duplicates",
                "Copies with different labels",
                "The same input cannot teach two answers. Check them, and correct the wrong label.",
                found.conflicts,
            ),
            self._sets(
                "duplicates_across_parts",
                "Other copies across parts" if found.conflicts else "Copies across parts",
                "A model is tested on what it has learnt. The clean score leaves these out.",
                crossing,
            ),
            self._sets(
                "duplicates",
                "Other copies" if shown else "Copies",
                "They do little harm: a split keeps each set on one side.",
                [each for each in found.copies if each[0] not in shown],
            ),
            Section(
                "unreadable",
                "Unreadable",
                "Repair or remove them" + (SKIPPING if self._samples.form.resize else "."),
                len(self._samples.unreadable),
                unreadable,
                [],
            ),
            Section(
                "blank",
                "Blank",
                "They show next to nothing.",
                len(found.blank),
                list(map(self._card, found.blank[:MAX_CARDS])),
                [],
            ),
            Section(
                "odd",
                "Odd",
                "Far from all the others, the oddest first. Check that they belong here.",
                len(found.odd),
                [self._card(number, odd=reason) for number, reason in found.odd[:MAX_CARDS]],
                [],
            ),
        ]

    def _sets(self, key: str, title: str, note: str, sets: list[list[int]]) -> Section:
        shown = [
            (list(map(self._card, self._varied(each)[:MAX_IN_SET])), len(each) - MAX_IN_SET)
            for each in sets[:MAX_SETS]
        ]
        return Section(key, title, note, len(sets), [], shown)

    def _varied(self, numbers: list[int]) -> list[int]:
        """One of each label and part first, so that a large set shows why it is listed."""
        kinds = {
            (str(self._found.label(each)), self._samples.roles[each]): each
            for each in reversed(numbers)
        }
        return list(dict.fromkeys([*sorted(kinds.values()), *numbers]))

    def _suspect(self, suspect: Suspect) -> Card:
        number, suggested, chance = suspect
        return self._card(number, suggested=format_label(suggested), chance=format_chance(chance))

    def _card(self, number: int, **more: str) -> Card:
        samples, form = self._samples, self._samples.form
        sample, is_drawn = samples.take(number), is_picture(form) or len(form.shape) == 2
        facts = {"label": format_label(self._found.label(number))} | more
        facts["part"] = samples.roles[number] if len(samples.parts) > 1 else ""
        if is_drawn:
            facts.pop("odd", None)  # the picture says it better
        else:
            facts["values"] = _values(sample, form)
        pictures = [thumbnail(sample, form)] if is_drawn else []
        facts = {key: fact for key, fact in facts.items() if fact}
        return Card(short_name(samples.name(number)), pictures, facts)


def _values(row: Array, form: Preprocessing) -> str:
    if not form.columns:
        return listing([f"{value:.6g}" for value in row.tolist()], MAX_COLUMNS)
    cells, start = [], 0
    for column in form.columns:
        values = row[start : (start := start + len(column.features))]
        if column.is_number:
            cells.append(f"{column.name}={values[0]:.6g}")
        elif column.categories and values.any():
            cells.append(column.features[values.argmax()])
    return listing(cells, MAX_COLUMNS)
