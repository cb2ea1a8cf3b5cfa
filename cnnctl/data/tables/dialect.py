"""Working out from a table's first rows how it is written: delimiter, title and header."""

import codecs
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import is_image_name
from cnnctl.data.tables.delimited import DelimitedFile, Row, read_rows
from cnnctl.data.tables.delimiter import detect_delimiter
from cnnctl.data.tables.header import holds_numbers, is_header
from cnnctl.data.tables.notation import with_notations
from cnnctl.data.tables.numbers import is_number, is_text
from cnnctl.data.tables.table import Table

HEAD_CELLS = 20_000
MOST_TITLE_ROWS = 30


@dataclass(frozen=True)
class Precedent:
    """What is known ahead, as from a model's training table. It settles what a file cannot."""

    names: Collection[str] = ()
    """Names that the header has."""
    has_header: bool = True
    delimiter: str | None = None


NO_PRECEDENT = Precedent()


def open_table(
    source: SourceConfig, reporter: Reporter, known: Precedent = NO_PRECEDENT, hold: bool = False
) -> Table:
    """Detect what `source` leaves open. With `hold`, the table is kept in memory if it fits."""
    table = find_dialect(source, reporter, known)
    return with_notations(table.in_memory() if hold else table, source.decimal)


def find_dialect(source: SourceConfig, reporter: Reporter, known: Precedent) -> Table:
    """A table whose cells can be read, but not yet its numbers."""
    path, encoding = Path(source.inputs), _checked_encoding(source)
    skip = source.skip_rows or 0
    delimiter = source.delimiter or detect_delimiter(
        path, encoding, skip, known.delimiter, list(known.names)
    )
    head = _read_head(path, encoding, delimiter, skip)
    padded_width = _usual_width(head)
    start = 0 if source.skip_rows is not None else _first_row(head, padded_width, known)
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
    names = _names(path, head[start] if has_header else None, data, padded_width)
    heading_line = head[-len(data) - 1][0] if len(data) < len(head) else skip
    file = DelimitedFile(path, encoding, delimiter, len(names), padded_width, heading_line)
    return Table(file, names, has_header)


def _checked_encoding(source: SourceConfig) -> str | None:
    try:
        "".encode(source.encoding or "utf-8")
        return (
            None if codecs.lookup(source.encoding or "utf-8").name == "utf-8" else source.encoding
        )
    except LookupError:
        raise InputError(
            f'the encoding {source.encoding!r} is unknown; try "cp1252" or "utf-16"',
            file=source.inputs,
        ) from None


def _read_head(path: Path, encoding: str | None, delimiter: str, skip: int) -> list[Row]:
    head, cells = [], 0
    with closing(read_rows(path, encoding, delimiter, skip)) as rows:
        for row in rows:
            head.append(row)
            cells += len(row[1])
            if cells > HEAD_CELLS and len(head) > 2 * MOST_TITLE_ROWS:
                break
    if not head:
        raise InputError("is empty: it has no rows", file=path)
    return head


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)


def _first_row(head: list[Row], padded_width: int, known: Precedent) -> int:
    """The row of the known names, or the first that is as wide as the table and over half full."""
    for index, (_, cells) in enumerate(head[:MOST_TITLE_ROWS] if known.names else []):
        if len(cells) == padded_width and set(known.names) <= set(map(str.strip, cells)):
            return index
    width = max(_extent(cells) for _, cells in head if len(cells) == padded_width)
    for index, (_, cells) in enumerate(head[:MOST_TITLE_ROWS]):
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


def _names(path: Path, header: Row | None, data: list[Row], padded_width: int) -> list[str]:
    width = max((_extent(cells) for _, cells in data if len(cells) == padded_width), default=0)
    if header is None:
        return [str(position) for position in range(width or padded_width)]
    line, cells = header
    cells = cells[: max(width, _extent(cells))]
    names = [" ".join(cell.split()) or f"column {index}" for index, cell in enumerate(cells)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"names {count} columns {name!r}; rename them, or if this row is data, give the "
                'source "header": false',
                file=path,
                place=f"line {line}",
            )
    return names
