"""A base class for frozen dataclasses that cost almost no time to declare."""

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record:
    """Makes each subclass a frozen, keyword-only dataclass.

    The subclasses share these methods. `dataclass` would compile six for each primitive, and every
    command would wait for that.
    """

    _defaults: ClassVar[dict[str, Any]]
    _required: ClassVar[set[str]]

    def __init_subclass__(cls) -> None:
        kind: Any = dataclass(init=False, repr=False, eq=False, kw_only=True)(cls)
        declared = fields(kind)
        cls._defaults = {each.name: each.default for each in declared}
        cls._required = {each.name for each in declared if each.default is MISSING}

    def __init__(self, **given: Any) -> None:
        if not self._required <= given.keys() <= self._defaults.keys():
            wrong = (self._required - given.keys()) | (given.keys() - self._defaults.keys())
            raise TypeError(f"{type(self).__name__} lacks or does not take {sorted(wrong)}")
        vars(self).update(self._defaults | given)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"
