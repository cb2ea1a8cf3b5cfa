from dataclasses import FrozenInstanceError, replace

import pytest

from cnnctl.program.record import Record


class Base(Record):
    size: int = 1


class Split(Base):
    name: str
    weight: float = 0.5


def test_behaves_as_a_frozen_dataclass():
    part = Split(weight=2.0, name="a")
    assert list(vars(part).items()) == [("size", 1), ("name", "a"), ("weight", 2.0)]
    assert replace(part, size=3) == Split(size=3, name="a", weight=2.0) != part
    assert len({part, replace(part)}) == 1
    with pytest.raises(FrozenInstanceError):
        part.size = 2


@pytest.mark.parametrize(("given", "wrong"), [({}, "name"), ({"name": "a", "wieght": 1}, "wieght")])
def test_a_missing_or_unknown_field_is_named(given, wrong):
    with pytest.raises(TypeError, match=wrong):
        Split(**given)
