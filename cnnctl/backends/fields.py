"""Writes the fields of the primitives, the operations that back ends run, as C declarations.

setup.py imports this module, so it uses only the standard library.
"""

import re
from typing import Annotated, Any, Literal, get_args, get_origin

from cnnctl.program import primitives
from cnnctl.program.buffers import ELEMENT, Buffer
from cnnctl.program.window import Window

C_TYPES = {Buffer: "Element *", int: "int32_t", bool: "int32_t", float: "float"}
ELEMENT_TYPES = {"float32": "float"}
KERNEL_NAMES = {
    kind: re.sub(r"\B(?=[A-Z])", "_", name).lower()  # MaxPool becomes max_pool.
    for name, kind in vars(primitives).items()
    if primitives.Primitive in getattr(kind, "__mro__", ())[1:]
}


def c_type(hint: Any) -> str:
    """Return the C type of a field's annotation."""
    if get_origin(hint) is Annotated:
        return str(get_args(hint)[1])
    if get_origin(hint) is Literal:
        return "int32_t"
    return C_TYPES.get(hint) or c_type(get_args(hint)[0])  # This is the X of `X | None`.


def _hints() -> dict[str, Any]:
    """Return the annotations of all primitives' fields and properties, which share one C struct."""
    hints: dict[str, Any] = {}
    for kind in KERNEL_NAMES:
        getters = {name: each.fget for name, each in vars(kind).items() if hasattr(each, "fget")}
        derived = {name: getter.__annotations__["return"] for name, getter in getters.items()}
        for name, hint in (kind.__annotations__ | derived).items():
            if hint is not Window and c_type(hints.setdefault(name, hint)) != c_type(hint):
                raise TypeError(f"{kind.__name__}.{name} has another type in another primitive")
    return hints


HINTS = _hints()
TYPES = {name: c_type(hint) for name, hint in HINTS.items()}
CHOICES = {name: get_args(hint) for name, hint in HINTS.items() if get_origin(hint) is Literal}
SHARED_HEADER = f"""#pragma once
typedef {ELEMENT_TYPES[ELEMENT]} Element;
#define VOID_PIXEL {primitives.VOID}
#define CLASS_PRIOR ({primitives.CLASS_PRIOR}f)
#define SIDE_BINS {primitives.SIDE_BINS}
#define BIN_WIDTH {primitives.BIN_WIDTH}f
#define QUINTIC {{{"f, ".join(map(str, primitives.QUINTIC))}f}}
""" + "".join(f"enum {{ {', '.join(each).upper()} }};\n" for each in CHOICES.values())


def native_header() -> str:
    """Return `fields.h`, the X macros that engine/call.h and call.c expand."""
    plain = {name: kind for name, kind in TYPES.items() if name not in (*CHOICES, "samples")}
    lists = {
        "OPERANDS": [f"{kind[:-2]}, {name}" for name, kind in plain.items() if "*" in kind],
        "INTEGERS": [name for name, kind in plain.items() if kind.endswith("_t")],
        "REALS": [name for name, kind in plain.items() if kind in ("float", "double")],
        "CHOICES": [name + "".join(f', "{each}"' for each in CHOICES[name]) for name in CHOICES],
        "WINDOW_FIELDS": list(Window.__annotations__),
    }
    return SHARED_HEADER + "".join(
        f"#define {macro}(X) X({') X('.join(rows)})\n" for macro, rows in lists.items()
    )
