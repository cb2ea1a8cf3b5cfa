"""Writing a page that people can mail: it needs no other file, and names no local folder."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cnnctl.core.files import replace_atomically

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
    page = environment.get_template(template).render(contents)
    with replace_atomically(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not hasattr(value, "__html__")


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
