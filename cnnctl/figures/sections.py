"""The plain data that a page is made of."""

from typing import NamedTuple

from cnnctl.figures.thumbnails import Thumbnail


class Card(NamedTuple):
    """One sample on a page."""

    name: str
    pictures: list[Thumbnail]
    """A row of a table has none."""
    facts: dict[str, str]
