"""The sections of a page, as plain data. Each one's `kind` names the macro that renders it."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from cnnctl.figures.thumbnails import Thumbnail


class Section(Protocol):
    """A table, a chart or a gallery."""

    kind: ClassVar[str]


class Card(NamedTuple):
    """One sample on a page."""

    name: str
    pictures: list[Thumbnail]
    """A row of a table has none."""
    facts: dict[str, str]


@dataclass(frozen=True)
class Gallery:
    """Some samples side by side, or in a list if they have no pictures."""

    kind: ClassVar[str] = "gallery"
    title: str
    note: str
    cards: list[Card]
