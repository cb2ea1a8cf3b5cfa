"""Deciding, from all of a column, how its numbers are written."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cnnctl.data.tables.numbers import (
    DECORATIONS,
    EITHER_WAY,
    NUMBER,
    Decimal,
    Notation,
    Scale,
    is_mostly_numbers,
)
from cnnctl.data.tables.table import Table, open_text

MARKS: tuple[Decimal, ...] = (".", ",")
USUAL_MARKS: dict[str, Decimal] = {",": ".", ";": ","}
"""Semicolons come from countries where `1.234` is a thousand and more."""
MOST_LISTS = 5000
FEW_LISTS = 4

# These search a column's cells, joined by line ends.
SHOWS = {
    mark: re.compile(rf"^(?=.*[.,]\d)(?!{EITHER_WAY.pattern} *$){NUMBER[mark].pattern} *$", re.M)
    for mark in MARKS
}
HINTS = {".": re.compile(r",\d\d\d,"), ",": re.compile(r"\.\d\d\d\.")}
"""Thousands separators show the mark without it."""
PERCENT = re.compile(r"^[+−-]?[\d.,]+\s?%$|^%[\d.,]+$", re.M)
BARE = re.compile(r"^[^%\n\w]*[0.,]*[1-9][^%\n]*$", re.M)
ABOVE_ONE = re.compile(r"\n[+-]?(?=[1-9])(?!1([.,]0*)? *$|.*[eE]-)", re.M)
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

    def add(self, cells: Sequence[str]) -> None:
        text = "\n".join(cells)
        if "%" in text:
            self.percents += len(PERCENT.findall(text))
            self.bares += len(BARE.findall(text))
        elif self.is_numeric and text.strip("0.,\n") and BARE.search(text):
            self.bares += len(cells)
        has_commas = "," in text
        self.has_commas |= has_commas
        self.has_points |= "." in text
        sought = [
            mark
            for mark in MARKS
            if mark not in self.marks
            and (mark in text or (not self.marks and HINTS[mark].search(text)))
        ]
        if sought or (self.is_numeric and not self.is_above_one):
            text = text.translate(DECORATIONS).replace("\n ", "\n").lstrip()
            self.is_above_one = self.is_above_one or bool(ABOVE_ONE.search(f"\n{text}"))
            self.marks |= {mark for mark in sought if SHOWS[mark].search(text)}
        if has_commas and self.lists is not None:
            lists = [cell.strip() for cell in cells if "," in cell]
            self.listed += len(lists)
            could_be = len(self.lists) < MOST_LISTS and all(map(_is_list, set(lists) - self.lists))
            self.lists = self.lists.union(lists) if could_be else None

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
    if trained and not stated and (sure := _sure_mark(table, trained, trained_delimiter)):
        return replace(table, decimal=sure, notations=[Notation(decimal=sure)] * len(table.names))
    columns, trained = _gather(table), trained or {}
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
    is_resaved = trained_delimiter not in (None, table.delimiter)
    notations: list[Notation] = []
    for position, column in enumerate(columns):
        known = trained.get(position, Notation())
        has_lists = known.has_lists or (known.scale is None and column.has_lists)
        if stated:
            mark: Decimal | None = stated
        elif column.marks and not has_lists:
            mark = _only(column.marks)
        elif known.has_lists:
            mark = known.decimal
        elif witnesses:
            mark = _only(witnesses)
        elif has_lists:
            mark = "." if table.delimiter == "," else ","
        else:
            expected = known.decimal or _only(set(shown.values()))
            mark = _presumed_mark(column, table.delimiter, expected, is_resaved)
        scale = _scale(column, known.scale)
        notations.append(Notation(decimal=mark, scale=scale, has_lists=has_lists))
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


def _gather(table: Table) -> list[Evidence]:
    columns: list[Evidence] = []
    has_only_points = table.delimiter == "," and not _holds_any(table, '"%')
    for block in table.blocks():
        cells = list(zip(*block.rows, strict=False))
        columns = columns or [Evidence(is_mostly_numbers(each)) for each in cells]
        for column, each in zip(columns, cells, strict=False):
            column.add(each)
        if has_only_points and not any(column.has_fractions for column in columns):
            # The other rows can show nothing more.
            return [replace(column, marks={"."}) for column in columns[: len(table.names)]]
    return columns[: len(table.names)]


def _sure_mark(
    table: Table, trained: Mapping[int, Notation], trained_delimiter: str | None
) -> Decimal | None:
    """The model's one mark, if the file has no other and no `%`: quicker to see than its cells."""
    marks = {known.decimal for known in trained.values()}
    mark: Decimal = "," if "," in marks else "."
    has_percents = any(known.scale == "percent" for known in trained.values())
    is_usual = mark == "." and table.delimiter != ";"
    if has_percents or not (is_usual or (marks == {mark} and table.delimiter == trained_delimiter)):
        return None
    other = "." if mark == "," else '"' if table.delimiter == "," else ","
    return None if _holds_any(table, f"{other}%") else mark


def _holds_any(table: Table, characters: str) -> bool:
    with open_text(table.path, table.encoding) as file:
        chunks = iter(partial(file.read, 1 << 18), "")
        return any(character in chunk for chunk in chunks for character in characters)
