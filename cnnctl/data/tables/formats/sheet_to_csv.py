"""Prints a workbook's sheet as CSV, a line for each row, and then a line of JSON about it."""

import csv
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.parsers import expat

from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.tables.values import cell_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

MAX_CELLS, MAX_UNPACKED_BYTES = 20_000_000, 1 << 30
MIN_MEMORY, MEMORY_PER_BYTE = 1 << 30, 8
HEAD_ROWS = 60
TOO_MANY_CELLS = (
    f"spans more than the limit of {MAX_CELLS:,} cells on a sheet; delete any stray cells far "
    "from the table, or save it as CSV or Parquet"
)
SPANS_ROWS = re.compile(rb"rows-spanned=[\"'](?!1[\"'])")

Merge = tuple[tuple[int, int], tuple[int, int]]
"""A merged range is the row and column of its first cell, and those of its last."""


def convert(path: str, wanted: str | int | None, names: list[str]) -> dict[str, Any]:
    """Print the sheet, and return its name and the columns in which it stores fractions."""
    import python_calamine

    with _refusing_damage(), Path(path).open("rb") as file:
        book = python_calamine.CalamineWorkbook.from_filelike(file)
        is_ods = any(member.filename == "content.xml" for member in _members(Path(path)))
        sheet = _choose(book, wanted, names, is_ods)
        merges = _ods_merges(path, sheet.name) if is_ods else sheet.merged_cell_ranges
    floats: set[int] = set()
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as text:
        writer = csv.writer(text, lineterminator="\n")
        for row in _rows(sheet, merges):
            floats.update(i for i, value in enumerate(row) if type(value) is float and value % 1)
            writer.writerow(map(_text, row))
    return {"sheet": sheet.name, "float_columns": sorted(floats)}


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic in Rust is no Exception.
        if "limit exceeded" in str(error):
            raise InputError(TOO_MANY_CELLS) from error
        raise InputError(
            f"cannot be read as a workbook ({error}); save it again without a password, or as CSV"
        ) from error


def memory_for(path: Path) -> int:
    """Return the most memory that converting this workbook may take."""
    with _refusing_damage():
        unpacked = sum(member.file_size for member in _members(path)) or path.stat().st_size
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"unpacks to {unpacked >> 20:,} MiB, past the limit of {MAX_UNPACKED_BYTES >> 20:,} "
            "MiB for a workbook; save the sheet as CSV or Parquet"
        )
    return MIN_MEMORY + MEMORY_PER_BYTE * unpacked


def _members(path: Path) -> list[zipfile.ZipInfo]:
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        return archive.infolist()


def _choose(
    book: "CalamineWorkbook", wanted: str | int | None, names: list[str], is_ods: bool
) -> "CalamineSheet":
    """Load the wanted sheet, or else the one visible sheet that looks most like the table."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    def load(name: str) -> "CalamineSheet":
        sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
        if sheet.end and (sheet.end[0] + 1) * sheet.width > MAX_CELLS:
            raise InputError(TOO_MANY_CELLS)
        return sheet

    if wanted is not None:
        return load(_sheet_name(book.sheet_names, str(wanted)))
    sheets = [
        load(each.name)
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    fits = [_fit(sheet, names) for sheet in sheets]
    best = [sheet for sheet, fit in zip(sheets, fits, strict=True) if fit == max(fits)]
    if not best or not best[0].height:
        raise InputError("is empty: no visible sheet has any rows")
    if len(best) > 1:
        raise InputError(
            f"has tables on the sheets {listing([repr(sheet.name) for sheet in best])}; choose one "
            'with --sheet, or give the source its "sheet"'
        )
    return best[0]


def _sheet_name(names: list[str], wanted: str) -> str:
    """Find a sheet by its name in any letter case, or by its position from 0."""
    positions = {str(position): name for position, name in enumerate(names)}
    found = positions | {name.strip().casefold(): name for name in names}
    if wanted.strip().casefold() not in found:
        raise InputError(f"has no sheet {wanted!r}; its sheets are {listing(names, 30)}")
    return found[wanted.strip().casefold()]


def _fit(sheet: "CalamineSheet", names: list[str]) -> tuple[bool | int, ...]:
    """Score how likely a sheet is to be the table, chiefly by how many `names` one row holds."""
    head = list(islice(filter(any, sheet.iter_rows()), HEAD_ROWS))
    wanted = {name.casefold() for name in names}
    counts = [len(wanted & {" ".join(_text(v).split()).casefold() for v in row}) for row in head]
    named = max(counts, default=0)
    below = head[counts.index(named) + 1 :] if named else head
    has_numbers = sum(any(type(value) in (int, float) for value in row) for row in below) > 2
    return named, bool(head), has_numbers, sheet.width > 1, len(below) > 2


def _ods_merges(path: str, sheet: str) -> list[Merge]:
    """Find an .ods file's cells that span several rows, since the library does not give them."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    merges: list[Merge] = []
    is_wanted, row, next_row, column = False, 0, 0, 0

    def visit(tag: str, attributes: dict[str, str]) -> None:
        nonlocal is_wanted, row, next_row, column
        if tag == "table:table":
            is_wanted, next_row = attributes.get("table:name") == sheet, 0
        elif tag == "table:table-row":
            row, column = next_row, 0
            next_row += int(attributes.get("table:number-rows-repeated", 1))
        elif is_wanted and tag in ("table:table-cell", "table:covered-table-cell"):
            if (span := int(attributes.get("table:number-rows-spanned", 1))) > 1:
                merges.append(((row, column), (row + span - 1, column)))
            column += int(attributes.get("table:number-columns-repeated", 1))

    if SPANS_ROWS.search(content):
        parser = expat.ParserCreate()
        parser.StartElementHandler = visit
        parser.Parse(content, True)
    return merges


def _rows(sheet: "CalamineSheet", merges: list[Merge]) -> Iterator[list[Any]]:
    """Yield the rows. A cell that is merged with those below it gives them its value."""
    left = sheet.start[1] if sheet.start else 0
    starting: dict[int, dict[int, int]] = {}
    for (top, column), (bottom, _) in merges:
        if bottom > top and 0 <= column - left < sheet.width:
            starting.setdefault(top, {})[column - left] = bottom
    bottoms: dict[int, int] = {}
    above: list[Any] = []
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, row in enumerate(rows):
        for column in bottoms:
            row[column] = above[column]
        bottoms = {c: end for c, end in (bottoms | starting.get(index, {})).items() if end > index}
        yield (above := row)


def _text(value: Any) -> str:
    if type(value) is str:
        return value if value.isprintable() else " ".join(value.replace("\0", "").split())
    return "#N/A" if type(value).__name__ == "CellError" else cell_text(value)


if __name__ == "__main__":
    try:
        json.dump(convert(**json.load(sys.stdin)), sys.stdout)
    except InputError as refusal:
        json.dump({"refusal": refusal.message}, sys.stdout)
