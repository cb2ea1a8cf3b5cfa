"""Opening a table: choosing its reader, and finding a text file's title, header and notes.

`source` is the config's entry for the file, and whatever it does not state is detected. A title is
any text above the header, and notes are any text below the data. A column's notation says how it
writes numbers, such as its decimal mark and unit.
"""

import re
import sys
from collections import Counter, deque
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.formats.delimited import (
    DelimitedReader,
    Row,
    RowReader,
    number_types,
    read_rows,
)
from cnnctl.data.tables.formats.delimiter import detect_delimiter
from cnnctl.data.tables.formats.label_studio import from_csv_export, open_json_export
from cnnctl.data.tables.formats.records import open_json_lines, open_parquet
from cnnctl.data.tables.formats.spread import JUDGED_ROWS, with_spread_cell
from cnnctl.data.tables.formats.text import TextFile, scan_text
from cnnctl.data.tables.header import holds_numbers, is_header
from cnnctl.data.tables.notation import MARKS, with_notations
from cnnctl.data.tables.notes import count_notes
from cnnctl.data.tables.numbers import is_number, is_text
from cnnctl.data.tables.table import (
    JSON_LINES_SUFFIXES,
    PARQUET_SUFFIXES,
    WORKBOOK_SUFFIXES,
    Table,
    TableFile,
    is_table_file,
)

HEAD_CELLS = 20_000
MAX_TITLE_ROWS = 30
TAIL_ROWS, TYPED_ROWS = 60, 200
DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[\t;,]*\r*\n?', re.IGNORECASE)
"""Excel takes the delimiter from a first line of this form."""


@dataclass(frozen=True)
class ExpectedSchema:
    """What a config or a model's training table says to expect where a file is ambiguous."""

    names: Collection[str] = ()
    """The header should have these names."""
    has_header: bool = True
    delimiter: str | None = None
    encoding: str | None = None
    unique: Collection[str] = ()
    """The names that only one column may have, since a config or a model refers to them."""


NO_SCHEMA = ExpectedSchema()


def open_table(
    source: SourceConfig, reporter: Reporter, known: ExpectedSchema = NO_SCHEMA, hold: bool = False
) -> Table:
    """Open a table, detecting what `source` leaves open. `hold` keeps it in memory if it fits."""
    table = open_cells(source, reporter, known)
    return with_notations(table.in_memory() if hold else table, source.decimal)


def open_cells(source: SourceConfig, reporter: Reporter, known: ExpectedSchema) -> Table:
    """Open a table whose cells can be read as text. Its numbers still need their notations."""
    return replace(_open_format(source, reporter, known), day_first=source.day_first)


def _open_format(source: SourceConfig, reporter: Reporter, known: ExpectedSchema) -> Table:
    """Open a table with the reader for its format: workbook, Parquet, JSON or text."""
    path = Path(source.inputs)
    if is_table_file(path, WORKBOOK_SUFFIXES):
        from cnnctl.data.tables.formats.workbook import read_sheet

        text, sheet, floats = read_sheet(path, source.sheet, known.names)
        as_csv = source.model_copy(update={"delimiter": ",", "decimal": "."})
        table = _text_table(text, as_csv, reporter, known)
        return replace(table, file=replace(table.file, sheet=sheet, float_columns=floats))
    if source.sheet is not None:
        raise InputError("is not a workbook, so it has no sheets", file=path)
    if is_table_file(path, PARQUET_SUFFIXES):
        return record_table(open_parquet(path, reporter), reporter, known)
    if is_table_file(path, (".json",)):  # It is one long line, so it has a size limit of its own.
        encoding = source.encoding and scan_text(path, reporter, source.encoding).encoding
        return record_table(open_json_export(TextFile(path, encoding), reporter), reporter, known)
    text = scan_text(path, reporter, source.encoding, known.encoding)
    if is_table_file(path, JSON_LINES_SUFFIXES):
        return record_table(open_json_lines(text), reporter, known)
    table = _text_table(text, source, reporter, known)
    export = from_csv_export(table, known.names, reporter)
    return record_table(export, reporter, known) if export else table


def record_table(records: Table, reporter: Reporter, known: ExpectedSchema) -> Table:
    """Finish opening a table from Parquet, JSON or a frame.

    Its column names are made distinct, and a cell that holds many numbers becomes many columns.
    """
    names = column_names(records.names, known.unique, records.path, reporter)
    table = replace(records, names=names)
    if known.names and set(known.names) <= set(names) and known.delimiter:
        return table  # A model has all of its columns, so no cell needs to be spread.
    blocks = islice(records.file.blocks(0), 1)
    head = [row for block in blocks for row in zip(*block.head(JUDGED_ROWS), strict=True)]
    return with_spread_cell(table, head, known.names)


def column_names(
    cells: Sequence[str], unique: Collection[str], path: Path, reporter: Reporter
) -> list[str]:
    """Return distinct names. A repeat gets `.1`, as in pandas, but is refused if in `unique`."""
    given = [" ".join(cell.split()) or f"column {index}" for index, cell in enumerate(cells)]
    taken, names, renamed = set(given), dict[str, None](), []
    numbers = {name: count(1) for name in taken}
    folded = {name.casefold() for name in unique}
    for name in given:
        if name in names:
            if name.casefold() in folded:
                raise InputError(
                    f"names {given.count(name)} columns {name!r}, and either could be meant; "
                    "rename or remove one",
                    file=path,
                )
            name = next(new for number in numbers[name] if (new := f"{name}.{number}") not in taken)
            renamed.append(repr(name))
        names[name] = None
    if renamed:
        reporter.notice(f"{path}: columns that repeat a name are called {listing(renamed)}")
    return list(names)


def _text_table(
    text: TextFile, source: SourceConfig, reporter: Reporter, known: ExpectedSchema
) -> Table:
    """Find the delimiter, title, header and notes of a text, and open the rows between them."""
    with text.open() as lines:
        declared = DECLARED_DELIMITER.fullmatch(lines.readline())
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
    rows = [cells for _, cells in data]
    whole_rows = [cells[: len(names)] for cells in rows[:TYPED_ROWS] if len(cells) >= len(names)]
    types, decimal = number_types(whole_rows, [source.decimal] if source.decimal else MARKS)
    reader = DelimitedReader(
        text=text,
        delimiter=delimiter,
        width=len(names),
        padded_width=padded_width,
        heading_line=head[-len(data) - 1][0] if len(data) < len(head) else skip,
        last_line=last_line,
        types=types,
        decimal=decimal,
    )
    file = TableFile(path, reader.blocks, delimiter, decimal, text.encoding)
    table = Table(file, column_names(names, known.unique, path, reporter), has_header)
    return with_spread_cell(table, rows, known.names)


def _line_above_notes(text: TextFile, delimiter: str, width: int, reporter: Reporter) -> int:
    """Return the number of the last line above the closing notes, if there are any."""
    rows: list[list[str]] = []
    for line in text.last_lines[-TAIL_ROWS:]:
        cells = ["0"] * width  # A piece of a cell with line breaks counts as a sample.
        with suppress(InputError):
            if line.count('"') % 2 == 0:
                cells = next(iter(RowReader([line], delimiter, text.path)))[1]
        rows.append(cells)
    if not (notes := count_notes(rows, width)):
        return sys.maxsize
    with text.open() as file:
        filled = (number for number, line in enumerate(file, 1) if line.strip("\r\n"))
        first = deque(filled, maxlen=sum(map(bool, text.last_lines[-notes:])))[0]
    note = text.last_lines[-notes].strip(f'" {delimiter}')[:40]
    reporter.notice(f"{text.path}: skipped the notes from line {first} on ({note!r})")
    return first - 1


def _lacks_first_name(rows: list[Row], width: int) -> bool:
    """Tell if the first row is a header as R writes it, with no name above the rows' names."""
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
    """Return the first rows, enough to find the title, the header and the columns' types."""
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
    """Return the number of cells up to the last one that is filled."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _first_row(head: list[Row], padded_width: int, known: ExpectedSchema) -> int:
    """Find the row of the known names, or else the first that is full width and over half full."""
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
    """Tell if a short row is a comment, a lone text, or has a word where `data` has a number."""
    if cells[0].startswith("#"):
        return True
    if _extent(cells) == 1:
        return is_text(cells[0]) and not is_image_name(cells[0])
    misfits = (is_text(cell) and is_number(below) for cell, below in zip(cells, data, strict=False))
    return _extent(cells) <= len(data) // 2 and any(misfits)


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Return whether the first row below the header gives the columns' units, such as `kg`."""
    if len(rows) < 2 or any(map(is_number, rows[0])):
        return False
    pairs = list(zip(rows[0], zip(*rows[1:30], strict=False), strict=False))
    if any(is_text(cell) and cell in column for cell, column in pairs):
        return False
    units = [cell for cell, column in pairs if cell.strip() and holds_numbers(column)]
    return len(units) >= 2 and any(map(is_text, units))


def _names(header: list[str] | None, data: list[Row], padded_width: int) -> list[str]:
    """Return the columns' names, or their positions, leaving out empty columns at the end."""
    width = max((_extent(cells) for _, cells in data if len(cells) == padded_width), default=0)
    if header is None:
        return [str(position) for position in range(width or padded_width)]
    return header[: max(width, _extent(header))]
