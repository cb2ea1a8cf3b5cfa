"""Wording that messages share."""

import os
import re
import shlex
from collections.abc import Sequence


def listing(items: Sequence[object], limit: int = 10) -> str:
    """List the first few items for a message, as in `a, b, c and 7 more`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(path: str) -> str:
    """Quote a path for a shell command that the user is told to run."""
    if os.name == "nt":
        return f'"{path}"' if re.search(r"[^\w.:/\\-]", path) else path
    return shlex.quote(path)


def format_number(value: float) -> str:
    """Write a number with four significant digits, or with all those before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"
