"""What a field of a `StrictModel` may say of itself besides its type."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypedDict, Unpack, get_origin

REQUIRED: Any = object()
Check = Callable[[Any, dict[str, Any]], None]
"""Takes a value and the fields before it, and raises a ValueError if it is wrong."""


class Limits(TypedDict, total=False):
    gt: float
    ge: float
    lt: float
    le: float
    min_length: int
    max_length: int


class Rules(NamedTuple):
    default: Any = REQUIRED
    default_factory: Callable[[], Any] | None = None
    alias: str | None = None
    """Its key in JSON."""
    omit_if: Callable[[Any], bool] | None = None
    """Whether a value is left out when the model is written."""
    discriminator: str | None = None
    """The key that tells the members of a union apart."""
    check: Check | None = None
    limits: tuple[tuple[str, Any], ...] = ()
    """Not a dictionary, since `Annotated` must be able to hash it."""


def Field(  # noqa: N802 (as pydantic spells it)
    *,
    default: Any = REQUIRED,
    default_factory: Callable[[], Any] | None = None,
    alias: str | None = None,
    omit_if: Callable[[Any], bool] | None = None,
    discriminator: str | None = None,
    check: Check | None = None,
    **limits: Unpack[Limits],
) -> Any:
    """Stands as a field's default, or in `Annotated`."""
    return Rules(default, default_factory, alias, omit_if, discriminator, check, (*limits.items(),))


class Shorthand(NamedTuple):
    """In `Annotated`, lets a value be written in a shorter way too."""

    expand: Callable[[Any], Any]
    accepted: Any
    """The type of all that may be written, for the JSON Schema."""


class Declaration(NamedTuple):
    annotation: Any
    rules: Rules
    owner: type
    """The class in whose body it stands."""


@cache
def fields_of(model: type) -> dict[str, Declaration]:
    """A class's fields in order, those of its bases first."""
    fields = {}
    for owner in reversed(model.__mro__):
        for name, annotation in inspect.get_annotations(owner).items():
            origin: object = get_origin(annotation)
            if origin is not ClassVar:
                given = vars(owner).get(name, REQUIRED)
                rules = given if isinstance(given, Rules) else Rules(given)
                fields[name] = Declaration(annotation, rules, owner)
    return fields
