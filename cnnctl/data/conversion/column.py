"""How one column of a table becomes features."""

from cnnctl.core.strict import StrictModel


class Column(StrictModel):
    """How one column of a table becomes features."""

    name: str
    """The column's name."""
    categories: list[str] | None = None
    """For text, the values that each get a feature of 0 or 1."""
    fill: float | None = None
    """For numbers, what a missing one is taken as."""

    @property
    def features(self) -> list[str]:
        if self.categories is None:
            return [self.name]
        return [f"{self.name}={category}" for category in self.categories]
