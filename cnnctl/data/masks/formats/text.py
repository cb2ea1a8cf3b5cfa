"""Reading a small annotation file as text, in whichever encoding an editor has saved it."""

from pathlib import Path

from cnnctl.core.reporter import Reporter
from cnnctl.data.tables.formats.text import scan_text


def read_text(path: Path) -> str:
    """Return a file's text. Its encoding is found as that of a table is."""
    with scan_text(path, Reporter()).open() as file:
        return file.read()
