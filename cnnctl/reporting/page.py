"""Filling the template of a page, which escapes all text and needs no other file or network."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cnnctl.core.files import replace_atomically


def write_page(
    path: Path, template: str, contents: Mapping[str, Any], shorten: Callable[[str], str]
) -> None:
    """Write a page, passing all its text through `shorten`."""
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
