"""The file of labels: a manifest that is written at each change, and that others may edit too."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.core.shared_files import Stamp, stamp
from cnnctl.data.archives import in_archive
from cnnctl.data.labels import label_name
from cnnctl.data.tables.csv_writer import FORMULA_MARKS, as_typed, without_formula
from cnnctl.data.tables.formats.text import scan_text
from cnnctl.data.tables.numbers import MISSING_LABELS

MAX_LABEL_CHARACTERS = 200
UNWRITABLE = re.compile(r"[\0-\x1f\ud800-\udfff]")
"""Matches a control character, or a byte of a file's name that is not text."""
OTHER_TASKS = {"mask", "left"}
"""With one of these columns, a manifest's labels are those of masks or boxes."""

Rows = dict[str, dict[str, str]]
"""The cells of each row by their column, under the row's `image`."""


def checked_label(label: object, place: str) -> str:
    """Return a label in its standard spelling, refusing any that training would not read back."""
    name = label_name(label) if isinstance(label, str) else ""
    if name in MISSING_LABELS or len(name) > MAX_LABEL_CHARACTERS or UNWRITABLE.search(name):
        raise InputError(
            f"found {label!r:.50}; name a class with one short line of text that does not stand "
            "for a missing value",
            place=place,
        )
    return name


class LabelFile:
    """The rows of a manifest. Columns other than `image`, `label` and `split` are only kept."""

    def __init__(self, path: Path, reporter: Reporter) -> None:
        self.path = path
        self.rows: Rows = {}
        self.labels: dict[str, str] = {}
        """The label of each picture that has one."""
        self._reporter = reporter
        self._columns = ["image", "label"]
        self._delimiter = ","
        self._stamp: Stamp | None = None
        clear_partials(path.parent, [path.name])
        self.refresh()

    def names_of(self, pictures: Iterable[str]) -> list[str]:
        """Return the `image` of each picture: its path from this file, which is never a formula."""
        home, paths = self.path.parent, (Path(in_archive(each)).absolute() for each in pictures)
        near = (Path(os.path.relpath(p, home)) if p.drive == home.drive else p for p in paths)
        names = (path.as_posix() for path in near)
        return [f"./{name}" if name.startswith((*FORMULA_MARKS, " ")) else name for name in names]

    def refresh(self) -> None:
        """Read the file if another program has changed it.

        A file that is missing or empty, as while a spreadsheet saves it, takes no label away.
        """
        has_text = self.path.exists() and self.path.stat().st_size
        if has_text and (now := stamp(self.path)) != self._stamp:
            self._adopt(self._read(), now)

    def write(self, rows: Rows) -> None:
        """Put these rows on the disk in place of the others. After a failure, nothing changes."""
        used = (column for row in rows.values() for column in row)
        columns = list(dict.fromkeys([*self._columns, *used]))
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, delimiter=self._delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())
        with replace_atomically(self.path) as file:
            file.write(text.getvalue().encode())
        self._columns = columns
        self._adopt(rows, stamp(self.path))

    def _adopt(self, rows: Rows, now: Stamp) -> None:
        names = {
            cell: as_typed(label_name(cell)) for cell in {row["label"] for row in rows.values()}
        }
        labels = {image: names[row["label"]] for image, row in rows.items()}
        self.labels = {image: name for image, name in labels.items() if name not in MISSING_LABELS}
        self.rows, self._stamp = rows, now

    def _read(self) -> Rows:
        """Return the file's rows, refusing any file that could not be written back whole."""
        with scan_text(self.path, self._reporter).open() as file:
            text = file.read()
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        try:
            header, *lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        except (csv.Error, ValueError) as error:
            raise InputError("is not a table; name another file with -o", file=self.path) from error
        columns = set(header)
        if not {"image", "label"} <= columns or OTHER_TASKS & columns or len(columns) < len(header):
            raise InputError(
                "must have the columns image and label, no column twice, and no masks or boxes; "
                "correct it, or name another file with -o",
                file=self.path,
            )
        rows: Rows = {}
        for number, cells in enumerate(lines, 2):
            row = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            if any(cells[len(header) :]) or row["image"] in rows or any(cells) > bool(row["image"]):
                message = "must name a picture that no other row does, and fit the header"
                raise InputError(f"{message}; correct it", file=self.path, place=f"row {number}")
            if row["image"]:
                rows[row["image"]] = row
        self._columns, self._delimiter = header, delimiter
        return rows


def with_labels(rows: Rows, labels: Mapping[str, str | None]) -> Rows:
    """Return the rows with these changes. A row that then says nothing of its picture is gone."""
    rows = dict(rows)
    for image, label in labels.items():
        rows[image] = row = rows.get(image, {}) | {
            "image": image,
            "label": without_formula(label or ""),
        }
        if not any(cell for column, cell in row.items() if column not in ("image", "split")):
            del rows[image]
    return rows
