"""Wording that messages share."""

import os
import re
import shlex
from collections.abc import Sequence


def listing(items: Sequence[object], limit: int = 10) -> str:
    """The first few items, for a message: `a, b, c and 7 more`."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """`1 row`, `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(path: str) -> str:
    """For a command that the user is told to run."""
    if os.name == "nt":
        return f'"{path}"' if re.search(r"[^\w.:/\\-]", path) else path
    return shlex.quote(path)


def format_number(value: float) -> str:
    """To four digits, or all that stand before the point."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"
