"""Turning a workbook's sheet into CSV text, which is then read as any CSV file is.

Calamine loads a sheet as a full grid, and aborts its process if memory runs out. One stray cell
far from the table is enough, so `sheet_to_csv.py` runs as a process of its own, with capped memory.
"""

import json
from collections.abc import Collection
from pathlib import Path

from cnnctl.core.errors import InputError, RunError
from cnnctl.core.reporter import Reporter
from cnnctl.data.tables.formats import sheet_to_csv
from cnnctl.data.tables.formats.process import run_python
from cnnctl.data.tables.formats.text import TextFile, scan_text

RAISED = 1
"""Python exits with this code on an exception. Any other but 0 means that it was killed."""


def read_sheet(
    path: Path, wanted: str | int | None, names: Collection[str]
) -> tuple[TextFile, str, frozenset[int]]:
    """Return the text, name and float columns of the `wanted` sheet, or of the one with `names`."""
    request = {"path": str(path), "wanted": wanted, "names": list(names)}
    try:
        memory = sheet_to_csv.memory_for(path)
    except InputError as refusal:
        raise InputError(refusal.message, file=path) from refusal
    child = run_python(
        "-m", sheet_to_csv.__name__, data=json.dumps(request).encode(), max_memory=memory
    )
    if child.returncode not in (0, RAISED) or b"MemoryError" in child.stderr:
        raise InputError(f"does not fit in memory, or {sheet_to_csv.TOO_MANY_CELLS}", file=path)
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"could not be unpacked: {reason}", file=path)
    copy, _, last_line = child.stdout.rpartition(b"\n")
    answer = json.loads(last_line)
    if "refusal" in answer:
        raise InputError(answer["refusal"], file=path)
    text = scan_text(path, Reporter(), "utf-8", copy=copy + b"\n")
    return text, answer["sheet"], frozenset(answer["float_columns"])
