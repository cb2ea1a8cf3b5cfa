"""Deciding, from all of a column, how its numbers are written."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cnnctl.data.tables.block import Block
from cnnctl.data.tables.cells import Cells
from cnnctl.data.tables.column_units import find_units, first_currency
from cnnctl.data.tables.numbers import (
    DECORATIONS,
    EITHER_WAY,
    NUMBER,
    Decimal,
    Notation,
    Scale,
)
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.units import CURRENCY_SIGNS

MARKS: tuple[Decimal, ...] = (".", ",")
USUAL_MARKS: dict[str, Decimal] = {",": ".", ";": ","}
"""Semicolons come from countries where `1.234` is a thousand and more."""
MAX_LISTS = 5000
FEW_LISTS = 4
FIRST_CELLS = 32
"""So few settle most columns, whose other cells then need no look."""

# These search a column's cells, joined by line ends.
SHOWS = {
    mark: re.compile(rf"^(?=.*[.,]\d)(?!{EITHER_WAY.pattern} *$){NUMBER[mark].pattern} *$", re.M)
    for mark in MARKS
}
HINTS = {".": re.compile(r",\d\d\d,"), ",": re.compile(r"\.\d\d\d\.")}
"""Thousands separators show the mark without it."""
PERCENT = re.compile(r"^[+−-]?[\d.,]+\s?%$|^%[\d.,]+$", re.M)
BARE = re.compile(r"^[^%\n\w]*[0.,]*[1-9][^%\n]*$", re.M)
LIST = re.compile(r"(0|[1-9][0-9]*)(, ?(0|[1-9][0-9]*))+")


@dataclass
class Evidence:
    """What the cells of one column show."""

    is_numeric: bool
    marks: set[Decimal] = field(default_factory=set)
    """The decimal marks of its unambiguous numbers."""
    has_points: bool = False
    has_commas: bool = False
    percents: int = 0
    bares: int = 0
    """The numbers without a percent sign, other than zero, roughly."""
    is_above_one: bool = False
    lists: set[str] | None = field(default_factory=set)
    """Its cells with commas, as long as each could be a list of tags."""
    listed: int = 0
    currency: str | None = None

    def add(self, cells: Cells) -> None:
        if cells.holds("%"):
            text = "\n".join(cells.texts())
            self.percents += len(PERCENT.findall(text))
            self.bares += len(BARE.findall(text))
        present = {mark for mark in MARKS if cells.holds(mark)}
        self.has_points |= "." in present
        self.has_commas |= "," in present
        first = min(FIRST_CELLS, len(cells))
        for piece in (cells.between(0, first), cells.between(first, len(cells))):
            if present - self.marks:
                self._add_marks(piece)
            if "," in present and self.lists is not None:
                self.lists = self._with_lists(self.lists, piece)

    def add_largest(self, largest: float, cells: Cells) -> None:
        """Take note of the greatest magnitude among these cells."""
        has_percents = cells.holds("%")
        self.is_above_one |= largest > (0.01 if has_percents else 1)
        self.bares += len(cells) if largest and not has_percents else 0

    def _add_marks(self, cells: Cells) -> None:
        text = "\n".join(cells.distinct()[0])
        sought = [
            mark
            for mark in MARKS
            if mark not in self.marks
            and (mark in text or (not self.marks and HINTS[mark].search(text)))
        ]
        text = text.translate(DECORATIONS).replace("\n ", "\n").lstrip()
        self.marks |= {mark for mark in sought if SHOWS[mark].search(text)}

    def _with_lists(self, known: set[str], cells: Cells) -> set[str] | None:
        names, codes = cells.distinct()
        self.listed += int(np.array(["," in name for name in names], bool)[codes].sum())
        new = {name for name in names if "," in name} - known
        return known | new if len(known | new) <= MAX_LISTS and all(map(_is_list, new)) else None

    @property
    def likely_mark(self) -> Decimal:
        return "," if "," in self.marks or (self.has_commas and not self.has_points) else "."

    @property
    def has_fractions(self) -> bool:
        return self.is_numeric and (self.has_points or self.has_commas) and not self.is_above_one

    @property
    def has_lists(self) -> bool:
        """Whether a few tags recur, as in `1,2` and `2,3`, though each cell is a number too."""
        lists = [cell.replace(" ", "").split(",") for cell in self.lists or ()]
        if any(len(tags) > 2 and min(map(len, tags[1:])) < 3 for tags in lists):
            return True
        firsts, lasts = ({tags[end] for tags in lists} for end in (0, -1))
        recur = 0 < len(firsts | lasts) <= self.listed / 2 and self.marks == {","}
        return recur and (bool(firsts & lasts) or len(lists) <= FEW_LISTS)


def _is_list(cell: str) -> bool:
    tags = cell.replace(" ", "").split(",")
    return bool(LIST.fullmatch(cell)) and len(set(tags)) == len(tags)


def with_notations(
    table: Table,
    stated: Decimal | None,
    trained: Mapping[int, Notation] | None = None,
    trained_delimiter: str | None = None,
) -> Table:
    """The table with a notation for each column. `trained` has those that a model stored."""
    units = find_units(table, trained or {})
    if (
        trained
        and not (stated or units)
        and (sure := _sure_mark(table, trained, trained_delimiter))
    ):
        return replace(table, decimal=sure, notations=[Notation(decimal=sure)] * len(table.names))
    columns, trained = _gather(table, units), trained or {}
    shown = {
        position: next(iter(column.marks))
        for position, column in enumerate(columns)
        if column.is_numeric and len(column.marks) == 1 and not column.has_lists
    }
    # Of a model's columns, only those that changed their mark show that a file is written anew.
    witnesses = {
        mark
        for position, mark in shown.items()
        if not trained or _has_changed(trained.get(position), mark)
    }
    is_resaved = trained_delimiter not in (None, table.file.delimiter)
    notations: list[Notation] = []
    for position, column in enumerate(columns):
        known = trained.get(position, Notation())
        has_lists = known.has_lists or (known.scale is None and column.has_lists)
        if position in table.file.pointed:
            mark: Decimal | None = "."
        elif stated:
            mark = stated
        elif column.marks and not has_lists:
            mark = _only(column.marks)
        elif known.has_lists:
            mark = known.decimal
        elif witnesses:
            mark = _only(witnesses)
        elif has_lists:
            mark = "." if table.file.delimiter == "," else ","
        else:
            expected = known.decimal or _only(set(shown.values()))
            mark = _presumed_mark(column, table.file.delimiter, expected, is_resaved)
        scale = _scale(column, known.scale)
        if scale == "percent" and table.file.sheet and column.has_fractions and not column.percents:
            scale = "fraction"  # a cell that shows 90% holds 0.9
        unit = units.get(position) or (column.currency and (known.unit or column.currency))
        notations.append(Notation(decimal=mark, scale=scale, has_lists=has_lists, unit=unit))
    decimal = _only({notation.decimal for notation in notations if notation.decimal})
    return replace(table, decimal=decimal, notations=notations)


def _has_changed(known: Notation | None, mark: Decimal) -> bool:
    return known is not None and not known.has_lists and known.decimal not in (None, mark)


def _only(marks: set[Decimal]) -> Decimal | None:
    return next(iter(marks)) if len(marks) == 1 else None


def _presumed_mark(
    column: Evidence, delimiter: str, expected: Decimal | None, is_resaved: bool
) -> Decimal | None:
    """The mark of a column that does not show its own."""
    if expected and not (is_resaved and USUAL_MARKS.get(delimiter, expected) != expected):
        return expected
    return "." if column.has_points and not column.has_commas and delimiter != ";" else None


def _scale(column: Evidence, trained: Scale | None) -> Scale | None:
    if trained == "fraction" and column.percents and (column.bares or not column.is_above_one):
        return "plain"  # `0.5%` may be training's 0.5 as well as its 0.005
    if trained:
        return trained
    if column.percents and column.percents >= column.bares:
        return "percent"
    return "fraction" if column.has_fractions and not column.percents else "plain"


def _gather(table: Table, with_units: Collection[int]) -> list[Evidence]:
    columns: list[Evidence] = []
    has_only_points = table.file.delimiter == "," and not table.file.cells_may_hold(",%")
    may_have_signs = table.file.cells_may_hold(CURRENCY_SIGNS)
    for block in (each.without_units(with_units) for each in table.blocks()):
        columns = columns or [
            Evidence(is_numeric, {"."} if has_only_points else set())
            for is_numeric in block.are_numeric()
        ]
        has_signs = may_have_signs and any(map(block.cells.holds, CURRENCY_SIGNS))
        for position, column in enumerate(columns):
            column.add(block.column(position))
            if has_signs and column.is_numeric and not column.currency:
                column.currency = first_currency(block.column(position))
        _add_sizes(columns, block)
        if has_only_points and not (may_have_signs or any(each.has_fractions for each in columns)):
            break  # the other rows can show nothing more
    return columns or [Evidence(is_numeric=True) for _ in table.names]


def _add_sizes(columns: Sequence[Evidence], block: Block) -> None:
    """Read the numbers of the columns that could still be fractions or percentages."""
    positions = [
        position
        for position, column in enumerate(columns)
        if column.is_numeric and not (column.bares and column.is_above_one)
    ]
    sizes = np.abs(block.parse(positions, [columns[each].likely_mark for each in positions]))
    largest = sizes.max(axis=1, where=np.isfinite(sizes), initial=0)
    for position, size in zip(positions, largest.tolist(), strict=True):
        columns[position].add_largest(size, block.column(position))


def _sure_mark(
    table: Table, trained: Mapping[int, Notation], trained_delimiter: str | None
) -> Decimal | None:
    """The model's one mark, if the file has no other and no sign: quicker to see than its cells."""
    marks = {known.decimal for known in trained.values()}
    mark: Decimal = "," if "," in marks else "."
    has_percents = any(known.scale == "percent" for known in trained.values())
    is_usual = mark == "." and table.file.delimiter != ";"
    if has_percents or not (
        is_usual or (marks == {mark} and table.file.delimiter == trained_delimiter)
    ):
        return None
    other = "." if mark == "," else ","
    return None if table.file.cells_may_hold(f"{other}%{CURRENCY_SIGNS}") else mark
