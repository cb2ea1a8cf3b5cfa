"""Writing a page that people can mail: it needs no other file, and names no local folder."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from cnnctl.core.files import replace_atomically
from cnnctl.figures.tables import short_names
from cnnctl.metrics.scores import GLOSSES, SCORES

# A path that the config does not name, such as an image's in a table, keeps its last folder.
ANY_FOLDERS = r"(?:/[^/\s\"']+(?: [^/\s\"']+)*(?=/[^/\s]+/))+/"
WINDOWS_FOLDER = r"[^\\/\"<>|:\n]+[\\/]+"
WINDOWS_ROOT = r"(?:[A-Za-z]:[\\/]+|\\{2,})"
WINDOWS_INNER = f"(?:{WINDOWS_FOLDER}(?={WINDOWS_FOLDER}))"


def write_page(
    path: Path, template: str, contents: Mapping[str, Any], shorten: Callable[[str], str]
) -> None:
    """Write a page, escaping all its text and passing it through `shorten`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("cnnctl.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: shorten(value) if _is_plain_text(value) else value,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["short_names"] = short_names
    environment.globals["glosses"] = {SCORES[key].title: text for key, text in GLOSSES.items()}
    page = environment.get_template(template).render(contents)
    with replace_atomically(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not hasattr(value, "__html__")


def path_shortener(paths: Iterable[str | None], files: Iterable[str] = ()) -> Callable[[str], str]:
    """Return a function that cuts these paths, and any below them, to start at their last name.

    Paths that would then look alike keep more of their folders, and so do `files` elsewhere.
    """
    named = {Path(path) for path in paths if path and Path(path).is_absolute()}
    absolute = {file for file in map(Path, files) if file.is_absolute()}
    elsewhere = {
        file for file in absolute if {path.parent for path in named}.isdisjoint(file.parents)
    }
    folders = _folders_to_cut(named, 0) | _folders_to_cut(elsewhere, 1)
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


def _folders_to_cut(paths: set[Path], fewest_kept: int) -> set[Path]:
    """Return for each path the deepest folder below which it differs from all the others."""
    folders, home = set(), Path(os.path.expanduser("~"))  # noqa: PTH111
    for kept in count(fewest_kept):
        tails = Counter(path.parts[-1 - kept :] for path in paths)
        for path in list(paths):
            folder = path.parents[min(kept, len(path.parents) - 1)] if path.parents else path
            folder = home if home in path.parents and folder in home.parents else folder
            if tails[path.parts[-1 - kept :]] == 1 or folder == home:
                folders.add(folder)
                paths = paths - {path}
        if not paths:
            break
    return folders
