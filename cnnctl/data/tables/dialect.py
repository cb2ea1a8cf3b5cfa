"""Working out from a table's first rows how it is written: format, title, header and notes."""

import re
import sys
from collections import Counter, deque
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.formats.delimited import DelimitedFile, Row, RowReader, read_rows
from cnnctl.data.tables.formats.delimiter import detect_delimiter
from cnnctl.data.tables.formats.records import RecordFile
from cnnctl.data.tables.formats.spread import JUDGED_ROWS, with_spread_cell
from cnnctl.data.tables.formats.text import TextFile, scan_text
from cnnctl.data.tables.header import holds_numbers, is_header
from cnnctl.data.tables.names import column_names
from cnnctl.data.tables.notation import with_notations
from cnnctl.data.tables.notes import count_notes
from cnnctl.data.tables.numbers import is_number, is_text
from cnnctl.data.tables.table import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Table,
    is_table_file,
)

HEAD_CELLS = 20_000
MAX_TITLE_ROWS = 30
TAIL_ROWS = 60
DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[\t;,]*\r*\n?', re.IGNORECASE)
"""A first line that Excel obeys."""


@dataclass(frozen=True)
class Precedent:
    """What is known ahead, as from a model's training table. It settles what a file cannot."""

    names: Collection[str] = ()
    """Names that the header has."""
    has_header: bool = True
    delimiter: str | None = None
    encoding: str | None = None
    unique: Collection[str] = ()
    """Names that would be in doubt if two columns had them."""


NO_PRECEDENT = Precedent()


def open_table(
    source: SourceConfig, reporter: Reporter, known: Precedent = NO_PRECEDENT, hold: bool = False
) -> Table:
    """Detect what `source` leaves open. With `hold`, the table is kept in memory if it fits."""
    table = find_dialect(source, reporter, known)
    return with_notations(table.in_memory() if hold else table, source.decimal)


def find_dialect(source: SourceConfig, reporter: Reporter, known: Precedent) -> Table:
    """A table whose cells can be read, but not yet its numbers."""
    return replace(_in_its_format(source, reporter, known), day_first=source.day_first)


def _in_its_format(source: SourceConfig, reporter: Reporter, known: Precedent) -> Table:
    path = Path(source.inputs)
    if is_table_file(path, WORKBOOK_SUFFIXES):
        from cnnctl.data.tables.formats.workbook import read_sheet

        sheet = read_sheet(path, source.sheet, known.names)
        table = _text_table(
            sheet.text, source.model_copy(update={"delimiter": ","}), reporter, known
        )
        return replace(table, file=replace(table.file, sheet=sheet.name, pointed=sheet.pointed))
    if source.sheet is not None:
        raise InputError("is not a workbook, so it has no sheets", file=path)
    if is_table_file(path, PARQUET_SUFFIXES):
        from cnnctl.data.tables.formats.arrow import open_parquet

        return record_table(open_parquet(path, reporter), reporter, known)
    if is_table_file(path, (".json",)):  # it is one line, so it has a limit of its own
        from cnnctl.data.tables.formats.label_studio import open_json_export

        text = TextFile(
            path, source.encoding and scan_text(path, reporter, source.encoding).encoding
        )
        return record_table(open_json_export(text, reporter), reporter, known)
    text = scan_text(path, reporter, source.encoding, known.encoding)
    if is_table_file(path, JSON_LINES_SUFFIXES):
        from cnnctl.data.tables.formats.json_lines import open_json_lines

        return record_table(open_json_lines(text), reporter, known)
    table = _text_table(text, source, reporter, known)
    if "annotation_id" in table.names:
        from cnnctl.data.tables.formats.label_studio import from_csv_export

        if export := from_csv_export(table, known.names, reporter):
            return record_table(export, reporter, known)
    return table


def record_table(file: RecordFile, reporter: Reporter, known: Precedent) -> Table:
    names = column_names(file.names, known.unique, file.path, reporter)
    head = [
        block.row(row) for block in islice(file.read(JUDGED_ROWS), 1) for row in range(len(block))
    ]
    return with_spread_cell(Table(file, names, has_header=True), head, known.names)


def _text_table(
    text: TextFile, source: SourceConfig, reporter: Reporter, known: Precedent
) -> Table:
    with text.open() as file:
        declared = DECLARED_DELIMITER.fullmatch(file.readline())
    path, skip = text.path, max(source.skip_rows or 0, int(bool(declared)))
    delimiter = source.delimiter or (declared and declared[1])
    delimiter = delimiter or detect_delimiter(text, skip, known.delimiter, list(known.names))
    head = _read_head(text, delimiter, skip)
    padded_width = _usual_width(head)
    last_line = _line_above_notes(text, delimiter, padded_width, reporter)
    head = [row for row in head if row[0] <= last_line] or head
    start = 0 if source.skip_rows is not None else _first_row(head, padded_width, known)
    short = max(start - 1, 0)
    if source.header is not False and _lacks_first_name(head[short:], padded_width):
        start, head[short] = short, (head[short][0], ["", *head[short][1]])
        reporter.notice(
            f"{path}: the header is one name short; the first column is taken as row names"
        )
    has_header = source.header
    if has_header is None:
        has_header = is_header([cells for _, cells in head[start:]], known.names, known.has_header)
    if has_header is None:
        raise InputError(
            f"this row ({listing(head[start][1], 6)}) could be a header or a sample; give the "
            'source "header": true or false, or name the columns with words',
            file=path,
            place=f"line {head[start][0]}",
        )
    if not has_header:
        # Above bare data a short row may be damaged data, so only plain remarks are passed over.
        start = next((i for i in range(start) if not _is_remark(head[i][1], head[start][1])), start)
    if start:
        reporter.notice(f"{path}: skipped {counted(start, 'row')} above line {head[start][0]}")
    data = head[start + has_header :]
    if has_header and _starts_with_units([cells for _, cells in data]):
        reporter.notice(f"{path}: skipped line {data.pop(0)[0]}, taken for the columns' units")
    if not data:
        raise InputError("has a header but no rows of data", file=path)
    names = _names(head[start][1] if has_header else None, data, padded_width)
    delimited = DelimitedFile(
        path=path,
        text=text,
        encoding=text.encoding,
        delimiter=delimiter,
        width=len(names),
        padded_width=padded_width,
        heading_line=head[-len(data) - 1][0] if len(data) < len(head) else skip,
        last_line=last_line,
    )
    table = Table(delimited, column_names(names, known.unique, path, reporter), has_header)
    return with_spread_cell(table, [cells for _, cells in data], known.names)


def _line_above_notes(text: TextFile, delimiter: str, width: int, reporter: Reporter) -> int:
    rows: list[list[str]] = []
    for line in text.last_lines[-TAIL_ROWS:]:
        cells = ["0"] * width  # a piece of a cell with line breaks is part of a sample
        with suppress(InputError):
            if line.count('"') % 2 == 0:
                cells = next(iter(RowReader([line], delimiter, text.path)))[1]
        rows.append(cells)
    if not (count := count_notes(rows, width)):
        return sys.maxsize
    with text.open() as file:
        filled = (number for number, line in enumerate(file, 1) if line.strip("\r\n"))
        first = deque(filled, maxlen=sum(map(bool, text.last_lines[-count:])))[0]
    note = text.last_lines[-count].strip(f'" {delimiter}')[:40]
    reporter.notice(f"{text.path}: skipped the notes from line {first} on ({note!r})")
    return first - 1


def _lacks_first_name(rows: list[Row], width: int) -> bool:
    """Whether the first row is a header as R writes it, with no name above the rows' names."""
    header, below = rows[0][1], [cells for _, cells in rows[1:]]
    if len(header) != width - 1 or width < 3 or not below or not all(map(is_text, header)):
        return False
    labels = [cells[0].strip() for cells in below]
    return (
        not header[0].startswith("#")
        and any(_extent(cells) == width for cells in below)
        and len(set(labels)) == len(labels)
        and (all(map(str.isdecimal, labels)) or all(map(is_text, labels)))
        and not is_header(below, (), is_expected=False)
    )


def _read_head(text: TextFile, delimiter: str, skip: int) -> list[Row]:
    head, cells = [], 0
    with closing(read_rows(text, delimiter, skip)) as rows:
        for row in rows:
            head.append(row)
            cells += len(row[1])
            if cells > HEAD_CELLS and len(head) > 2 * MAX_TITLE_ROWS:
                break
    if not head:
        raise InputError("is empty: it has no rows", file=text.path)
    return head


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _first_row(head: list[Row], padded_width: int, known: Precedent) -> int:
    """The row of the known names, or the first that is as wide as the table and over half full."""
    for index, (_, cells) in enumerate(head[:MAX_TITLE_ROWS] if known.names else []):
        if len(cells) == padded_width and set(known.names) <= set(map(str.strip, cells)):
            return index
    width = max(_extent(cells) for _, cells in head if len(cells) == padded_width)
    for index, (_, cells) in enumerate(head[:MAX_TITLE_ROWS]):
        is_comment = cells[0].startswith("#") and cells[0].strip() != "#" and index + 1 < len(head)
        if is_comment and not any(map(is_number, head[index + 1][1])):
            continue
        if len(cells) in (width, padded_width) and _extent(cells) > width // 2:
            return index
    return 0


def _is_remark(cells: list[str], data: list[str]) -> bool:
    """Whether a short row is a comment, a lone text, or has a word where `data` has a number."""
    if cells[0].startswith("#"):
        return True
    if _extent(cells) == 1:
        return is_text(cells[0]) and not is_image_name(cells[0])
    misfits = (is_text(cell) and is_number(below) for cell, below in zip(cells, data, strict=False))
    return _extent(cells) <= len(data) // 2 and any(misfits)


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row has no number and no label, but units above columns of numbers."""
    if len(rows) < 2 or any(map(is_number, rows[0])):
        return False
    pairs = list(zip(rows[0], zip(*rows[1:30], strict=False), strict=False))
    if any(is_text(cell) and cell in column for cell, column in pairs):
        return False
    units = [cell for cell, column in pairs if cell.strip() and holds_numbers(column)]
    return len(units) >= 2 and any(map(is_text, units))


def _names(header: list[str] | None, data: list[Row], padded_width: int) -> list[str]:
    width = max((_extent(cells) for _, cells in data if len(cells) == padded_width), default=0)
    if header is None:
        return [str(position) for position in range(width or padded_width)]
    return header[: max(width, _extent(header))]
