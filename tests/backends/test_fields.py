"""What a primitive declares in Python reaches the C of both compiled back ends."""

import runpy
from typing import Literal

import pytest

from cnnctl.backends import fields
from cnnctl.program import primitives
from cnnctl.program.buffers import Buffer


def declare(monkeypatch, kind):
    monkeypatch.setattr(primitives, kind.__name__, kind, raising=False)
    return runpy.run_path(fields.__file__)


def test_new_fields_need_no_other_edit(monkeypatch):
    class Blend(primitives.Primitive):
        mask: primitives.Integers | None = None
        palette: Buffer
        strength: float
        edge: Literal["mirror", "wrap"]

        @property
        def colours(self) -> int:
            return self.palette.size

    blend = Blend(palette=Buffer(7), strength=0.5, edge="wrap")
    assert blend.scalars() == {"strength": 0.5, "edge": "wrap", "colours": 7}
    declared = declare(monkeypatch, Blend)
    lines = declared["native_header"]().splitlines()
    macros = {line.split()[1]: line for line in lines if line.startswith("#define")}
    assert macros["OPERANDS(X)"].endswith("X(int32_t, mask) X(Element, palette)")
    assert macros["REALS(X)"].endswith("X(strength)")
    assert macros["INTEGERS(X)"].endswith("X(colours)")
    assert macros["CHOICES(X)"].endswith('X(edge, "mirror", "wrap")')
    assert "enum { MIRROR, WRAP };" in declared["SHARED_HEADER"]


def test_one_name_cannot_have_two_types(monkeypatch):
    class Blend(primitives.Primitive):
        channels: float

    with pytest.raises(TypeError, match=r"Blend\.channels has another type"):
        declare(monkeypatch, Blend)
