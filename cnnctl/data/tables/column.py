"""The stored encoding of a table's input columns, and the spellings of their categories."""

from collections import Counter
from collections.abc import Callable
from typing import Self

from pydantic import model_validator

from cnnctl.core.strict import StrictModel
from cnnctl.data.labels import category_key, in_natural_order, label_name, look_alike_key
from cnnctl.data.tables.calendar import PARTS
from cnnctl.data.tables.numbers import MISSING_LABELS

MAX_CATEGORIES = 1000
MISSING_CATEGORY = "(missing)"


class Column(StrictModel):
    """How one column of a table becomes features."""

    name: str
    """The column's name."""
    categories: list[str] | None = None
    """The values of a text column, each of which gets a one-hot feature."""
    as_written: bool = False
    """Whether the categories are spelt as in the table, and not with their case folded."""
    fill: float | None = None
    """The value that replaces a missing one in a column of numbers."""
    calendar: dict[str, float] | None = None
    """The features of a date column, each with the value that it takes if the date is missing."""
    day_first: bool | None = None
    """How the training table wrote dates such as 01/02/2024, if it had any."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.calendar is not None and not (self.calendar and set(self.calendar) <= set(PARTS)):
            raise ValueError("has parts of a date that this version does not know")
        return self

    @property
    def is_number(self) -> bool:
        return self.categories is None and self.calendar is None

    @property
    def features(self) -> list[str]:
        if self.calendar is not None:
            return [f"{self.name}:{part}" for part in self.calendar]
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]

    @property
    def fills(self) -> dict[str, float]:
        """The value that each feature takes where the number or the date is missing."""
        if self.calendar is not None:
            return dict(zip(self.features, self.calendar.values(), strict=True))
        return {} if self.fill is None else {self.name: self.fill}

    def coder(self) -> Callable[[str], int]:
        """Return a function that gives the index of a cell's category, or -1 for an unknown one."""
        codes = {category: code for code, category in enumerate(self.categories or [])}
        if not self.as_written:
            return lambda cell: codes.get(look_alike_key(spelling(cell)), -1)
        # Beside `mW` and `MW`, a `mw` is neither.
        alike = Counter(map(look_alike_key, codes))
        loose = {
            category_key(n): code for n, code in codes.items() if alike[look_alike_key(n)] == 1
        }
        return lambda cell: codes.get(name := spelling(cell), loose.get(category_key(name), -1))


def spelling(cell: str) -> str:
    """Return the name of the category that a cell holds."""
    return MISSING_CATEGORY if cell in MISSING_LABELS else label_name(cell)


def choose_categories(counts: Counter[str]) -> list[str]:
    """Keep the commonest of the spellings that mean the same, or all if their case matters."""
    alike: dict[str, list[str]] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        alike.setdefault(look_alike_key(name), []).append(name)
    categories = []
    for key in in_natural_order(set(alike)):
        names = alike[key]
        categories += sorted(names) if len(set(map(category_key, names))) > 1 else names[:1]
    return categories
