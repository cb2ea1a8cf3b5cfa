"""Taking the folders of this machine out of a page that people will mail."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

ANY_FOLDERS = r"(?:/[^/\s\"']+(?: [^/\s\"']+)*(?=/[^/\s]+/))+/"
"""Of a path that the config does not name, such as an image's in a table: all but the last."""


def path_shortener(paths: Iterable[str | None]) -> Callable[[str], str]:
    """A function that cuts each of these paths, and any below one, to start at its last name."""
    parents = {f"{Path(path).parent}/" for path in paths if path and Path(path).is_absolute()}
    parents |= {json.dumps(parent, ensure_ascii=False)[1:-1] for parent in parents}
    known = [re.escape(parent) for parent in sorted(parents, key=len, reverse=True)]
    pattern = re.compile(rf"(?<![^\s\"'(\[])(?:{'|'.join([*known, ANY_FOLDERS])})")
    return lambda text: text if text.startswith("data:") else pattern.sub("", text)
