"""Arrays and frames from Python, written as the files that training and scoring read.

A run has to outlive its caller: `--resume` and `evaluate` read its data again.

The writers return a source, which is the config's entry for the written files.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import move_patiently, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.data.tables.dialect import column_names
from cnnctl.data.tables.formats.records import as_column, frame_columns

if TYPE_CHECKING:
    from polars import Series


def is_frame(value: Any) -> bool:
    """Return whether a value is a data frame of any library, and refuse a lazy one."""
    has_columns = hasattr(type(value), "columns") or hasattr(type(value), "column_names")
    if has_columns and hasattr(type(value), "collect"):
        raise InputError("is lazy; call its collect()", file="the frame")
    return has_columns


def has_names(frame: Any) -> bool:
    """Return whether a frame's columns have names, besides those that pandas or polars make up."""
    names = getattr(frame, "column_names", None) if not hasattr(frame, "iloc") else None
    names = list(names or frame.columns)
    count = range(len(names))
    return not names or names not in (list(count), [f"column_{index}" for index in count])


def as_numbers(values: Any) -> Array:
    try:
        array = np.asarray(values)
        # Columns of mixed types, such as flags beside floats, arrive as objects.
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise InputError(f"the inputs do not form an array of numbers: {error}") from error


class DataWriter:
    """Writes data to files that are named by a hash, so that none replaces one that differs."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self.names: dict[str, str] = {}
        """What messages should call each file."""
        self.new_files: list[Path] = []

    def arrays(self, split: str, x: Any, y: Any) -> dict[str, Any]:
        """Write arrays as .npy files, and return the keys of a source for them."""
        source = {"inputs": self._array(f"{split}-x", as_numbers(x))}
        if y is not None:
            source["targets"] = self._array(f"{split}-y", _as_targets(y))
        return source

    def frame(self, split: str, x: Any, y: Any, targets: Sequence[str] = ()) -> dict[str, Any]:
        """Write a frame as Parquet, and return the keys of a source for it.

        `y` either names columns of `x` or holds the targets, which are then called `targets`.
        """
        import polars as pl

        columns, source = frame_columns(x), dict[str, Any]()
        own = [column.name for column in columns]
        if isinstance(y, str | int):
            source["target"] = str(y) if str(y) in own else y
        elif _is_text_list(y) and (len(y) != len(x) or len(set(y) & set(own)) == len(y)):
            source["target"] = list(y)
        elif y is not None:
            if np.shape(y)[:1] != (len(x),):
                raise InputError(f"x has {len(x):,} rows, but y has the shape {np.shape(y)}")
            added = _target_columns(y, own)
            names = list(targets) if len(targets) == len(added) else [each.name for each in added]
            columns = [column for column in columns if column.name not in names]
            columns += [column.alias(name) for column, name in zip(added, names, strict=True)]
            source["target"] = names if len(names) > 1 else names[0]
        if not columns:
            raise InputError("has no columns", file="x")
        unique = list(map(str, np.atleast_1d(source.get("target", []))))
        names = column_names([column.name for column in columns], unique, Path("x"), Reporter())
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
        return {"inputs": self._write(f"{split}-x", ".parquet", frame.write_parquet)} | source

    def renamed(self, text: str) -> str:
        """Return a message with the names of the arguments in place of their files' paths."""
        for path, name in self.names.items():
            text = text.replace(path, name)
        return text

    def _array(self, name: str, array: Array) -> str:
        return self._write(name, ".npy", lambda file: np.save(file, array, allow_pickle=False))

    def _write(self, name: str, suffix: str, write: Callable[[BinaryIO], None]) -> str:
        draft = self._folder / f".{name}.new{suffix}"
        with replace_atomically(draft) as file:
            write(file)
        digest = _digest(draft)
        path = self._folder / f"{name}-{digest}{suffix}"
        self.new_files += [] if path.exists() else [path]
        if path.exists() and _digest(path) == digest:
            draft.unlink()  # An interrupted call's traceback may still have the other open.
        else:
            move_patiently(draft, path)
        self.names[str(path)] = name.removeprefix("train-").replace("-", " ")
        return str(path)


def _target_columns(y: Any, taken: Sequence[str]) -> list["Series"]:
    if is_frame(y):
        return frame_columns(y)[-y.shape[1] :]  # This leaves out a named index.
    if hasattr(y, "isna") or np.ndim(y) < 2:
        return [as_column(y).alias(str(getattr(y, "name", None) or _free_name("target", taken)))]
    return [
        as_column(values).alias(_free_name(f"target {index}", taken))
        for index, values in enumerate(np.reshape(y, (len(y), -1)).T)
    ]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def _free_name(name: str, taken: Sequence[str]) -> str:
    return _free_name(f"{name}_", taken) if name in taken else name


def _as_targets(y: Any) -> Array:
    if isinstance(y, str):
        raise InputError(
            f"y names the column {y!r}, but x is no frame; give the targets themselves"
        )
    array = np.asarray(y)
    if array.dtype != object:
        return array
    values = array.reshape(-1).tolist()
    if all(isinstance(each, str) for each in values):
        return array.astype(str)
    if all(isinstance(each, int | float | np.number | np.bool) for each in values):
        return np.array(values).reshape(array.shape)
    raise InputError("y has missing values, or mixes text with numbers; give each row a target")
