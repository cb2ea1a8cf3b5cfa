"""Finding the columns of a table that would leak between splits and inflate the scores.

They are group ids (such as a patient), serial numbers, times, and a column that names each row's
split. A target drifts if rows that are close in time have similar targets, so that a random split
would test on near copies of the training rows.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.data.collection import letter_words, splits_of_cells
from cnnctl.data.tables.dates import NO_DATES, is_sorted, parse_times
from cnnctl.data.tables.numbers import MISSING_LABELS, is_number, parse_column
from cnnctl.data.tables.table import Table

SAMPLED_CELLS, MIN_SAMPLED_ROWS = 300_000, 1000
MIN_ROWS = 10
MIN_GROUPS, MIN_SUBJECTS = 10, 5
"""A column of groups needs `MIN_GROUPS` values, or `MIN_SUBJECTS` if its name suggests subjects."""
FEW_CATEGORIES = 30
ID_WORDS = {"id", "uid", "uuid", "guid"}
COUNTER_WORDS = {"no", "nr", "num", "number", "code", "key", "serial", "accession"}
IDENTIFYING_WORDS = {*ID_WORDS, *COUNTER_WORDS, "name"}
COUNTER_NAME = re.compile(r"#|index|idx|row(names?)?", re.IGNORECASE)
SAVED_INDEX = {"column 0", "Unnamed: 0"}
"""Pandas and R save row numbers under these names. They start again in joined tables."""
SUBJECT_WORDS = {
    *("patient", "subject", "subj", "participant", "person", "user", "customer", "client"),
    *("speaker", "writer", "lesion", "case", "specimen", "animal", "mouse", "donor", "household"),
    *("session", "recording", "video", "slide", "study", "mrn", "pid"),
}
TIME_WORDS = {"time", "timestamp", "datetime", "date", "ts", "t", "epoch", "frame", "unixtime"}
MEASURE_WORDS = {
    *TIME_WORDS,
    *("year", "age", "day", "month", "hour", "x", "y", "size", "length", "count", "of", "dose"),
    *("temperature", "angle", "distance", "speed", "depth", "price", "wavelength", "frequency"),
}
BIRTH_WORDS = {"birth", "born", "dob", "birthday", "birthdate"}
SURPRISING_COLLISIONS = 5
"""Amounts that should coincide this often do so at least once, in over 99 of 100 tables."""
MAX_MISTAKE_SHARE = 0.02
"""This share of the identifiers may repeat by mistake."""
MIN_SIMILARITY = 0.2
"""Neighbours whose targets are this similar count as related."""
MIN_GROUP_SIMILARITY = 0.9
"""A column with an ordinary name marks groups only if their targets are this similar."""
MAX_GROUP_SPAN = 0.2
"""Groups can be split by time if most last for less than this share of all rows."""
MIN_AUTOCORRELATION = 0.9
"""The readings in a log correlate this strongly with those in the row before."""


def sample_columns(table: Table) -> list[list[str]]:
    """Return the cells of each column, in as many first rows as are quick to read."""
    columns: list[list[str]] = [[] for _ in table.names]
    wanted = max(MIN_SAMPLED_ROWS, SAMPLED_CELLS // len(columns))
    for block in table.blocks():
        for position, cells in enumerate(block.head(wanted)):
            columns[position] += table.notation(position).without_units(cells)
        if (wanted := wanted - len(block)) <= 0:
            break
    return columns


@dataclass(frozen=True)
class Suspects:
    """The positions of the columns that a split has to take into account."""

    groups: list[int]
    """These mark groups of rows, and the coarsest comes first."""
    serials: list[int]
    split_column: int | None
    time: int | None
    drifts: bool
    """Whether neighbours in that time, or else in the file, are alike."""
    drifting: Sequence[int] = ()
    """The columns of times in whose order neighbours are alike."""
    unsplittable: Sequence[int] = ()
    """Times that leak even in a split by time: they have gaps, or one class follows another."""
    groups_drift: bool = False
    """Whether brief groups follow each other in that time, and neighbouring ones are alike."""

    def leaking_times(self, has_groups: bool) -> Sequence[int]:
        """Return the times that, as inputs, would reveal the target through nearby rows."""
        return self.drifting if has_groups else self.unsplittable


def find_suspects(
    table: Table, columns: list[list[str]], candidates: Sequence[int], target: int | None
) -> Suspects:
    """Look among the `candidates` for groups, serial numbers, times and a given split."""
    named = [(position, table.names[position], columns[position]) for position in candidates]
    split = next((p for p, _, cells in named if _names_splits(table, p, cells)), None)
    if len(candidates) == 1:  # Whatever it looks like, it has to be the input.
        return Suspects([], [], None, None, drifts=False)
    targets = TargetSimilarity(None if target is None else columns[target])
    parsed = {p: _times(name, cells, table.day_first) for p, name, cells in named}
    timed = {p: times for p, times in parsed.items() if times is not None}
    orders = {p: np.argsort(t, kind="stable")[: np.isfinite(t).sum()] for p, t in timed.items()}
    gapped = [p for p, times in timed.items() if np.isnan(times).any()]
    drifting = [p for p, order in orders.items() if targets.drift(order)]
    by_class = [p for p in timed if target is not None and targets.are_consecutive(orders[p])]
    unsplittable = [p for p in timed if p in by_class or (p in gapped and p in drifting)]
    in_order = [p for p, times in timed.items() if is_sorted(times, 0.9)]
    time = next((p for p in drifting + in_order if p not in gapped), None)
    named = [each for each in named if each[0] not in (split, *timed)]
    keys = [(p, name, cells) for p, name, cells in named if not _is_measurement(name, cells)]
    groups = [p for p, name, cells in keys if _holds_groups(name, cells, targets)]
    groups.sort(key=lambda position: len(set(columns[position])))
    serials = [p for p, name, cells in keys if p not in groups and _is_serial(name, cells)]
    others = [cells for position, _, cells in named if position not in serials]
    drifts = time in drifting or (time is None and _is_log(others, targets))
    found = Suspects(groups, serials, split, time, drifts, drifting + by_class, unsplittable)
    if groups and time is not None and time not in unsplittable:
        return replace(found, groups_drift=_groups_drift(columns[groups[0]], timed[time], targets))
    return found


def _groups_drift(groups: list[str], times: Array, targets: "TargetSimilarity") -> bool:
    """Return whether the groups are short in time, and successive ones have similar targets."""
    order = np.argsort(times, kind="stable")
    in_order = np.array(groups)[order]
    firsts = np.unique(in_order, return_index=True)[1]
    lasts = len(order) - 1 - np.unique(in_order[::-1], return_index=True)[1]
    are_brief = np.median(lasts - firsts) < MAX_GROUP_SPAN * len(order)
    return bool(are_brief) and targets.drift(order[np.sort(firsts)])


class TargetSimilarity:
    """Measures how alike the targets of pairs of rows are: 0 is chance, and 1 is identical."""

    def __init__(self, cells: list[str] | None) -> None:
        self.codes = np.unique(cells or [""], return_inverse=True)[1]
        self.classes = int(self.codes.max()) + 1
        self.numbers = _numbers(cells) if cells and self.classes > FEW_CATEGORIES else None

    def of(self, first: Array, second: Array, as_labels: bool = False) -> float:
        """Compare each of the `first` rows with the one at its place in `second`."""
        if self.classes == 1 or len(first) < MIN_ROWS:
            return 0
        if self.numbers is not None and not as_labels:
            return _correlation(self.numbers[first], self.numbers[second])
        chance = np.square(np.bincount(self.codes) / len(self.codes)).sum()
        return float(((self.codes[first] == self.codes[second]).mean() - chance) / (1 - chance))

    def are_consecutive(self, order: Array) -> bool:
        """Return whether the targets are classes, of which each ends before the next begins."""
        changes = int(np.count_nonzero(np.diff(self.codes[order])))
        return self.numbers is None and changes < self.classes

    def drift(self, order: Array) -> bool:
        """Return whether rows that are neighbours in this order have similar targets."""
        return self.of(order[1:], order[:-1]) > max(MIN_SIMILARITY, 4 / math.sqrt(len(order)))


def _numbers(cells: list[str]) -> Array | None:
    """Parse a column, with its mean in other cells. Return None unless over 90% are numbers."""
    for mark in (".", ","):
        values = parse_column(cells, mark)
        if (known := np.isfinite(values)).mean() > 0.9:
            return np.where(known, values, values[known].mean())
    return None


def _correlation(first: Array, second: Array) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0


def _names_splits(table: Table, position: int, cells: list[str]) -> bool:
    """Tell if a column holds words such as `train` and `test`, or flags under such a name."""
    name = table.names[position]
    splits = splits_of_cells(name, {*cells} - {""}) if len(set(cells[:100])) < MIN_ROWS else {}
    if splits and None not in splits.values():  # The first rows may all be of one split.
        distinct = (block.distinct(position)[0] for block in table.blocks())
        splits = splits_of_cells(name, set().union(*distinct) - {""})
    return "train" in splits.values() and None not in splits.values() and len(splits) > 1


def _times(name: str, cells: list[str], day_first: bool | None) -> Array | None:
    """Read dates, with NaN for a missing one, or sorted numbers that are named as a time."""
    words = set(letter_words(name))
    first = next((cell for cell in cells if cell.casefold() not in NO_DATES), "")
    are_numbers = is_number(first)
    if words & BIRTH_WORDS or (are_numbers and not words & TIME_WORDS):
        return None
    try:
        parse_times([first], True)  # Most columns already fail here.
        known = [are_numbers or cell.casefold() not in NO_DATES for cell in cells]
        times = np.full(len(cells), np.nan)
        times[known] = parse_times(list(compress(cells, known)), day_first)
    except ValueError:
        return None
    is_stamp = not are_numbers or is_sorted(times) or words & {"timestamp", "datetime", "date"}
    return times if is_stamp and len(np.unique(times)) >= MIN_ROWS else None


def _is_measurement(name: str, cells: list[str]) -> bool:
    """Return whether the column starts with fractions and its name is not that of an identifier."""
    is_named = (ID_WORDS | SUBJECT_WORDS).intersection(letter_words(name))
    return not is_named and any(is_number(cell) and not cell.isdecimal() for cell in cells[:5])


def _holds_groups(name: str, cells: list[str], targets: TargetSimilarity) -> bool:
    """Return whether the rows that share a value belong together, as one patient's rows do."""
    words, distinct = set(letter_words(name)), set(cells) - MISSING_LABELS
    is_subject = words & SUBJECT_WORDS and words - SUBJECT_WORDS <= IDENTIFYING_WORDS
    fewest = MIN_SUBJECTS if is_subject else MIN_GROUPS
    if name in SAVED_INDEX or len(distinct) < fewest:
        return False
    if is_number(min(distinct)) and not (is_subject or words & ID_WORDS):
        return False
    rows = np.flatnonzero([cell in distinct for cell in cells])
    rows = rows[np.argsort(np.array(cells)[rows], kind="stable")]
    repeats = np.array([cells[a] == cells[b] for a, b in zip(rows[1:], rows[:-1], strict=True)])
    if is_subject or (words & ID_WORDS and len(distinct) > FEW_CATEGORIES):
        return bool(repeats.mean() > (0 if is_subject else MAX_MISTAKE_SHARE))
    # Under any other name, only many small sets of rows that each have one target are groups.
    is_many = len(distinct) >= 2 * MIN_GROUPS and repeats.mean() > MIN_SIMILARITY
    if not (is_many or words & ID_WORDS):
        return False
    if targets.of(rows[1:][repeats], rows[:-1][repeats], as_labels=True) <= MIN_GROUP_SIMILARITY:
        return False
    # A code for the class, or a column that only one class fills, is a shortcut instead.
    return len(np.unique(targets.codes[rows])) not in (1, len(distinct))


def _is_serial(name: str, cells: list[str]) -> bool:
    """Return whether a column is named as a serial number, or its values act like one."""
    words, count = letter_words(name), len(cells)
    distinct = set(cells)
    if name not in SAVED_INDEX and not ID_WORDS.intersection(words) and len(distinct) < count:
        return False
    if not all(cell.isdecimal() and len(cell) < 19 for cell in distinct - MISSING_LABELS):
        return False
    if name in SAVED_INDEX or ID_WORDS.intersection(words):
        return name in SAVED_INDEX or len(distinct) > min(FEW_CATEGORIES, max(2, count // 2))
    # Only the last word counts, since `number of visits` is a measure.
    if COUNTER_NAME.fullmatch(name) or COUNTER_WORDS.intersection(words[-1:]):
        return True
    if count < MIN_ROWS or MEASURE_WORDS.intersection(words) or distinct & MISSING_LABELS:
        return False
    numbers = np.array(cells, np.int64)
    span = int(np.ptp(numbers)) + 1
    is_crowded = count**2 / 2 / span >= SURPRISING_COLLISIONS
    is_far_from_zero = numbers.min() >= max(1000, span)
    return span == count or is_crowded + is_sorted(numbers) + int(is_far_from_zero) >= 2


def _is_log(columns: list[list[str]], targets: TargetSimilarity) -> bool:
    """Return whether the rows are a time series, whose inputs and target change slowly."""
    order = np.arange(len(targets.codes))
    if not targets.drift(order):
        return False
    if targets.numbers is None:
        is_by_target = int(np.count_nonzero(np.diff(targets.codes))) < 3 * targets.classes
    else:
        is_by_target = is_sorted(targets.numbers)
    varied = (_numbers(cells) for cells in columns if len(set(cells)) > FEW_CATEGORIES)
    readings = [values for values in varied if values is not None]
    if is_by_target or len(readings) < 2 or any(is_sorted(values, 0.9) for values in readings):
        return False
    autocorrelations = [_correlation(values[1:], values[:-1]) for values in readings]
    return bool(np.median(autocorrelations) > MIN_AUTOCORRELATION)
