"""Detecting how each column of a table writes its numbers, which is called its notation.

A notation has a decimal mark (`.` or `,`, called just the mark here), a scale (plain, fraction or
percent) and perhaps a unit. A cell such as `1,2` may also be a list of tags (class numbers) and no
number at all. A block is a batch of rows.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from cnnctl.data.tables.numbers import (
    AMBIGUOUS,
    CURRENCY_SIGNS,
    DECORATIONS,
    MISSING_NUMBERS,
    NUMBER,
    Decimal,
    Notation,
    Scale,
    column_unit,
    is_currency,
    is_number,
    is_text,
    parse_column,
    split_unit,
)
from cnnctl.data.tables.table import Table
from cnnctl.data.tables.values import as_text, factorize_texts, series_of

if TYPE_CHECKING:
    from polars import Series

MARKS: tuple[Decimal, ...] = (".", ",")
USUAL_MARKS: dict[str, Decimal] = {",": ".", ";": ","}
"""Semicolons come from countries where `1.234` is more than a thousand."""
MAX_LISTS, FEW_LISTS = 5000, 4
UNIT_ROWS, UNIT_CELLS = 1000, 100
"""A column's unit is found from so many distinct cells among its first filled rows."""
FIRST_CELLS = 32
"""These few show the decimal mark of most columns, so that the others need not be searched."""
LIST = re.compile(r"(0|[1-9][0-9]*)(, ?(0|[1-9][0-9]*))+")
SHOWS_MARK = {
    mark: re.compile(rf"^(?=.*[.,]\d)(?!{AMBIGUOUS.pattern} *$){NUMBER[mark].pattern} *$", re.M)
    for mark in MARKS
}
"""Each pattern finds a number that only its mark can read, in cells on separate lines."""
IMPLIES_MARK = {".": re.compile(r",\d\d\d,"), ",": re.compile(r"\.\d\d\d\.")}
"""Two thousands separators in a number show that the decimal mark is the other one."""


@dataclass
class NotationEvidence:
    """What the cells of one column show about the way in which its numbers are written."""

    is_numeric: bool
    trained_unit: str | None
    is_blank: bool = True
    """Whether it has had no number yet."""
    unit: str | None = None
    marks: set[Decimal] = field(default_factory=set)
    """The decimal marks that its unambiguous numbers have."""
    punctuation: set[Decimal] = field(default_factory=set)
    """The points and commas that occur in it at all."""
    percents: int = 0
    bares: int = 0
    """A rough count of the numbers without a percent sign, other than zero."""
    is_above_one: bool = False
    lists: set[str] | None = field(default_factory=set)
    """The distinct cells that have commas, or None once one could not be a list of tags."""
    listed: int = 0
    """The number of its cells that have commas."""

    def add_numbers(self, column: "Series", mark: Decimal) -> None:
        """Take in a column that the reader has already parsed."""
        if column.dtype.is_float():
            self.marks.add(mark)
            self.punctuation.add(mark)
            self.lists = None
        if self.is_above_one:
            self.bares += len(column)
            return
        largest = np.fmax.reduce(np.abs(column.to_numpy()), initial=0)
        self.is_blank &= column.null_count() == len(column)
        self.is_above_one |= bool(largest > 1)
        self.bares += len(column) if largest else 0

    def add_texts(self, texts: "Series") -> None:
        """Take in a column of text, and look for its unit, its marks and its percent signs."""
        joined = texts.str.join("\n").item()
        if not re.search(r"\d", joined):
            return
        if self.is_blank:
            filled = texts.filter(~texts.str.to_lowercase().is_in(MISSING_NUMBERS))
            names = filled.head(UNIT_ROWS).unique(maintain_order=True).head(UNIT_CELLS).to_list()
            self.is_blank, self.unit = not names, unit_of(names, self.trained_unit)
            self.is_numeric |= bool(self.unit)
        if self.is_numeric and not self.unit and any(sign in joined for sign in CURRENCY_SIGNS):
            self.unit = _first_currency(texts, self.trained_unit)
        if self.unit:
            names, codes = factorize_texts(texts)
            texts = series_of([split_unit(name)[0] for name in names]).gather(codes)
            joined = texts.str.join("\n").item()
        present = {mark for mark in MARKS if mark in joined}
        self.punctuation |= present
        for piece in (texts.head(FIRST_CELLS), texts.slice(FIRST_CELLS)):
            if present - self.marks:
                self._add_marks(piece)
            if "," in present and self.lists is not None:
                self._add_lists(self.lists, piece)
        if self.is_numeric and ("%" in joined or not self.is_above_one):
            self._add_sizes(texts)
        elif self.is_numeric:
            self.bares += len(texts)

    def _add_marks(self, texts: "Series") -> None:
        """Record the decimal marks that these cells show beyond doubt."""
        joined = texts.filter(~texts.str.contains(r"[^\P{L}eE]|:")).unique().str.join("\n").item()
        joined = joined.translate(DECORATIONS).replace("\n ", "\n").lstrip()
        implied = (mark for mark in MARKS if not self.marks and IMPLIES_MARK[mark].search(joined))
        sought = {mark for mark in MARKS if mark in joined}.union(implied) - self.marks
        self.marks |= {mark for mark in sought if SHOWS_MARK[mark].search(joined)}

    def _add_lists(self, known: set[str], texts: "Series") -> None:
        """Record the cells with commas, for as long as all of them could be lists of tags."""
        with_commas = texts.filter(texts.str.contains(",", literal=True))
        self.listed += len(with_commas)
        lists = known | set(with_commas.unique().head(MAX_LISTS + 1).to_list())
        are_lists = len(lists) <= MAX_LISTS and all(map(_is_list, lists - known))
        self.lists = lists if are_lists else None

    def _add_sizes(self, texts: "Series") -> None:
        """Count the numbers with and without a percent sign, and note whether any exceeds 1."""
        mark: Decimal = "," if "," in self.marks or self.punctuation == {","} else "."
        sizes = np.abs(parse_column(texts, mark))
        is_percent = texts.str.contains("%", literal=True).to_numpy()
        is_read = np.isfinite(sizes)
        self.is_above_one |= bool((is_read & (sizes > np.where(is_percent, 0.01, 1))).any())
        self.percents += int(is_percent.sum())
        self.bares += int((is_read & ~is_percent & (sizes > 0)).sum())

    @property
    def has_fractions(self) -> bool:
        return self.is_numeric and bool(self.punctuation) and not self.is_above_one

    @property
    def has_lists(self) -> bool:
        """Whether a few tags recur, as in `1,2` and `2,3`, though each cell is a number too."""
        if not self.lists:
            return False
        lists = [cell.replace(" ", "").split(",") for cell in self.lists]
        if any(len(tags) > 2 and min(map(len, tags[1:])) < 3 for tags in lists):
            return True
        firsts, lasts = ({tags[end] for tags in lists} for end in (0, -1))
        recur = len(firsts | lasts) <= self.listed / 2 and self.marks == {","}
        return recur and (bool(firsts & lasts) or len(lists) <= FEW_LISTS)


def _is_list(cell: str) -> bool:
    tags = cell.replace(" ", "").split(",")
    return bool(LIST.fullmatch(cell)) and len(set(tags)) == len(tags)


def unit_of(cells: Iterable[str], trained: str | None = None) -> str | None:
    """Return the unit of a column with these distinct cells, if most of them are amounts."""
    pairs = list(map(split_unit, cells))
    if not any(unit for _, unit in pairs):
        return None
    amounts = [(number, unit) for number, unit in pairs if is_number(number)]
    if len(amounts) <= sum(is_text(number) for number, _ in pairs):
        return None
    return trained or column_unit(amounts)


def _first_currency(texts: "Series", trained: str | None) -> str | None:
    """Return a column's first currency however far down, since people often leave it out."""
    pairs = map(split_unit, texts.filter(texts.str.contains(f"[{CURRENCY_SIGNS}]")))
    found = (unit for number, unit in pairs if unit and is_currency(unit) and is_number(number))
    return next((trained or unit for unit in found), None)


def with_notations(
    table: Table,
    stated: Decimal | None,
    trained: Mapping[int, Notation] | None = None,
    trained_delimiter: str | None = None,
) -> Table:
    """Give each column its notation. `trained` holds the notations that a model stored.

    A file with the training table's delimiter is judged by its first block, and any later cell
    that does not fit is refused. Any other file is judged by all of its cells.
    """
    trained, delimiter = trained or {}, table.file.delimiter
    is_resaved = trained_delimiter not in (None, delimiter)
    is_judged_whole = bool(table.held) or is_resaved or not trained
    columns = _gather(table, trained, None if is_judged_whole else 1)
    shown = {
        position: next(iter(column.marks))
        for position, column in enumerate(columns)
        if column.is_numeric and len(column.marks) == 1 and not column.has_lists
    }
    # With a trained model, only columns whose mark has changed say anything of the whole file.
    file_marks = {
        mark
        for position, mark in shown.items()
        if not trained or _has_changed(trained.get(position), mark)
    }
    notations, unknown, common = [], Notation(), only_mark(shown.values())
    for position, column in enumerate(columns):
        known = trained.get(position, unknown)
        has_lists = known.has_lists or (known.scale is None and column.has_lists)
        if position in table.file.float_columns:
            mark: Decimal | None = "."
        elif stated:
            mark = stated
        elif column.marks and not has_lists:
            mark = only_mark(column.marks)
        elif known.has_lists:
            mark = known.decimal
        elif file_marks:
            mark = only_mark(file_marks)
        elif has_lists:
            mark = "." if delimiter == "," else ","
        else:
            mark = _presumed_mark(column, delimiter, known.decimal or common, is_resaved)
        scale = _scale(column, known.scale)
        if scale == "percent" and table.file.sheet and column.has_fractions and not column.percents:
            scale = "fraction"  # A workbook's cell that shows 90% holds 0.9.
        keeps_unit = known.unit and (column.is_blank or is_currency(known.unit))
        unit = known.unit if keeps_unit else column.unit
        notations.append(Notation(decimal=mark, scale=scale, has_lists=has_lists, unit=unit))
    return table.with_notations(notations)


def _gather(
    table: Table, trained: Mapping[int, Notation], blocks: int | None
) -> list[NotationEvidence]:
    """Collect each column's evidence from the first `blocks` blocks, or from all if None."""
    columns: list[NotationEvidence] = []
    for block in islice(table.blocks(), blocks):
        columns = columns or [
            NotationEvidence(is_numeric, trained[position].unit if position in trained else None)
            for position, is_numeric in enumerate(block.are_numeric())
        ]
        for evidence, column, is_typed in zip(columns, block.frame, block.are_typed, strict=True):
            if is_typed:
                evidence.add_numbers(column, table.file.decimal)
            elif not column.dtype.is_temporal():
                evidence.add_texts(as_text(column))
    return columns or [NotationEvidence(True, None) for _ in table.names]


def _has_changed(known: Notation | None, mark: Decimal) -> bool:
    """Return whether a column's decimal mark differs from the one that it had in training."""
    return known is not None and not known.has_lists and known.decimal not in (None, mark)


def only_mark(marks: Iterable[Decimal | None]) -> Decimal | None:
    """Return the decimal mark on which all that have one agree, if they do."""
    found = set(marks) - {None}
    return found.pop() if len(found) == 1 else None


def _presumed_mark(
    column: NotationEvidence, delimiter: str, expected: Decimal | None, is_resaved: bool
) -> Decimal | None:
    """Guess the decimal mark of a column whose numbers leave it open.

    `is_resaved` says that the file's delimiter differs from the training table's.
    """
    if expected and not (is_resaved and USUAL_MARKS.get(delimiter, expected) != expected):
        return expected
    may_have_points = column.punctuation == {"."} or (delimiter == "," and not column.punctuation)
    return "." if may_have_points and delimiter != ";" else None


def _scale(column: NotationEvidence, trained: Scale | None) -> Scale | None:
    """Return whether a column holds plain numbers, fractions or percentages."""
    if trained == "fraction" and column.percents and (column.bares or not column.is_above_one):
        return "plain"  # A `0.5%` could be training's 0.5 as well as its 0.005, so it is refused.
    if trained:
        return trained
    if column.percents and column.percents >= column.bares:
        return "percent"
    return "fraction" if column.has_fractions and not column.percents else "plain"
