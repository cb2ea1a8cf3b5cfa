"""Taking the folders of this machine out of a page that people will mail."""

import json
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

# A path that the config does not name, such as an image's in a table, keeps its last folder.
ANY_FOLDERS = r"(?:/[^/\s\"']+(?: [^/\s\"']+)*(?=/[^/\s]+/))+/"
WINDOWS_FOLDER = r"[^\\/\"<>|:\n]+[\\/]+"
WINDOWS_ROOT = r"(?:[A-Za-z]:[\\/]+|\\{2,})"
WINDOWS_INNER = f"(?:{WINDOWS_FOLDER}(?={WINDOWS_FOLDER}))"


def path_shortener(paths: Iterable[str | None]) -> Callable[[str], str]:
    """Return a function that cuts these paths, and any below them, to start at their last name."""
    folders = {Path(path).parent for path in paths if path and Path(path).is_absolute()}
    parents = {text for each in folders for text in (f"{each}{os.sep}", f"{each.as_posix()}/")}
    parents |= {json.dumps(parent, ensure_ascii=False)[1:-1] for parent in parents}
    known = [re.escape(parent) for parent in sorted(parents, key=len, reverse=True)]
    # A file's own folder is kept, unless that has the user's name.
    home = r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", os.path.expanduser("~"))))  # noqa: PTH111
    if os.name == "nt":
        others = [rf"{home}[\\/]+{WINDOWS_INNER}*", rf"{WINDOWS_ROOT}{WINDOWS_INNER}+"]
    else:
        others = [f"{home}(?:{ANY_FOLDERS}|/)", ANY_FOLDERS]
    pattern = re.compile(rf"(?<![^\s\"'(\[])(?:{'|'.join([*known, *others])})")
    return lambda text: text if text.startswith("data:") else pattern.sub("", text)
