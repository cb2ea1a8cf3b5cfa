"""Telling whether a path holds arrays, a table or pictures."""

import difflib
from itertools import islice
from pathlib import Path
from typing import Literal

from cnnctl.core.errors import InputError
from cnnctl.data.arrays.files import is_array_file
from cnnctl.data.arrays.series import is_series_file
from cnnctl.data.arrays.source import array_files
from cnnctl.data.images.folders import entries, is_image_name, is_picture
from cnnctl.data.scans.pictures import embeds_picture

Kind = Literal["arrays", "table", "images"]

OTHER_FORMATS = {
    "save it as CSV, xlsx, Parquet or JSON Lines": (".numbers", ".arff", ".feather"),
    "unpack it and give the folder": (".tar", ".tgz", ".xz", ".7z", ".rar"),
    "save its arrays with numpy.savez": (".pkl", ".pickle", ".pt", ".h5", ".hdf5", ".mat"),
}
JSON_ESCAPES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
r"""This undoes JSON's escapes, since a config's "data\train" is valid but holds a tab."""


def kind_of(path: Path) -> Kind:
    """Return what a path holds, by its name. A file of an unknown kind is tried as a table."""
    require_present(path)
    if path.is_dir():
        folders, files = entries(path)
        # A folder of time series may also hold one picture that plots them.
        series = sum(is_series_file(Path(name)) for name in files)
        images = sum(map(is_image_name, files))
        if series > max(len(folders), images - 1):
            return "arrays"
        return "arrays" if len(array_files(path)) > len(folders) and not images else "images"
    if is_array_file(path) or is_series_file(path):
        return "arrays"
    for advice, suffixes in OTHER_FORMATS.items():
        if path.name.lower().removesuffix(".gz").endswith(suffixes):
            raise InputError(f"this format is not read; {advice}", file=path)
    return "images" if is_picture(path.parent, path.name) or embeds_picture(path) else "table"


def require_present(path: Path) -> None:
    """Refuse a path that leads nowhere, and suggest what may have been meant."""
    try:
        path.stat()
    except (OSError, ValueError) as error:
        if (shown := str(path).translate(JSON_ESCAPES)) != str(path):
            message = "no such file or folder; in JSON, write a backslash twice, or use / in paths"
            raise InputError(message, file=shown) from None
        if not isinstance(error, FileNotFoundError):
            reason = getattr(error, "strerror", error)
            raise InputError(f"cannot be read: {reason}", file=path) from error
        siblings = [sibling.name for sibling in islice(path.parent.glob("*"), 1000)]
        nearest = difflib.get_close_matches(path.name, siblings, 1)
        hint = f"; did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"no such file or folder{hint}", file=path) from None
