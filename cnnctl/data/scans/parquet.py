"""Unpacking Hugging Face's Parquet files, which hold pictures, into pictures and a table.

`datasets` stores a picture as a struct of `bytes` and `path`, and the names of classes in the
file's metadata.
"""

import json
import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.collection import split_of
from cnnctl.data.tables.formats.records import open_parquet

if TYPE_CHECKING:
    from polars import DataFrame, Expr

ROWS = "rows"
"""The folder that a file or a folder of shards seems to hold."""
SHARD_FOLDERS = ("", "data", "train", "validation", "test")
SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8": "jpg", b"GIF8": "gif", b"BM": "bmp"}
SIGNATURES |= {b"II": "tif", b"MM": "tif", b"RIFF....WEBP": "webp", b"....ftypavif": "avif"}
MASK_COLUMN = re.compile("mask|label|annot|seg|truth", re.IGNORECASE)
ROWS_AT_ONCE = 256


def shards_of(path: Path) -> list[Path]:
    """Return the Parquet files with pictures that a path is, or that a data set's folder holds."""
    if path.suffix.lower() == ".parquet" and path.is_file():
        return [path] if _picture_columns(path) else []
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return []
    shards = sorted(file for name in SHARD_FOLDERS for file in (path / name).glob("*.parquet"))
    return shards if shards and all(map(_picture_columns, shards[:1] + shards[-1:])) else []


def unpack_shards(source: Path, root: Path, reporter: Reporter) -> None:
    """Write each split's pictures with a `metadata.parquet`, or as `images/` and `masks/`."""
    splits = defaultdict(list)
    for shard in shards_of(source):
        is_one_file = shard == source
        split = not is_one_file and split_of(shard.relative_to(source).as_posix())
        splits[split or ""].append(shard)
    if len(splits) > 1 and (others := splits.pop("", None)):
        reporter.notice(f"{source}: not used, as no part is named so: {listing(others, 3)}")
    for name, shards in splits.items():
        _unpack_split(shards, root / ROWS / name, reporter)


def _unpack_split(shards: list[Path], folder: Path, reporter: Reporter) -> None:
    """Write the pictures in a split's Parquet shards as files, with a table of other columns."""
    import polars as pl

    places = _places(shards[0], folder)
    tables: list[DataFrame] = []
    done = 0
    for shard in shards:
        open_parquet(shard, Reporter())  # This refuses a damaged file.
        scan = pl.scan_parquet(shard, glob=False).with_columns(_class_names(shard))
        for batch in scan.collect_batches(chunk_size=ROWS_AT_ONCE):
            for column, place in places.items():
                names = [_write(cell, place, row) for row, cell in enumerate(batch[column], done)]
            tables.append(batch.drop(*places).with_columns(file_name=pl.Series(names)))
            done += len(batch)
            reporter.progress("unpacking", done, 0)
    if len(places) == 1 and tables[0].width > 1:
        table = pl.concat(tables, how="diagonal_relaxed")
        table = table.select("file_name", pl.exclude("file_name"))
        table.write_parquet(folder / "metadata.parquet")


def _places(shard: Path, folder: Path) -> dict[str, Path]:
    """Make the folder for each column of pictures."""
    columns = sorted(_picture_columns(shard), key=lambda name: bool(MASK_COLUMN.search(name)))
    places = {columns[0]: folder}
    if [bool(MASK_COLUMN.search(name)) for name in columns] == [False, True]:
        places = {columns[0]: folder / "images", columns[1]: folder / "masks"}
    elif len(columns) > 1:
        message = f"has pictures in {listing(columns)}; keep one column, or one and a `mask`"
        raise InputError(message, file=shard)
    for place in places.values():
        place.mkdir(parents=True)
    return places


def _write(cell: dict[str, Any] | None, folder: Path, row: int) -> str:
    """Write a cell's picture under its row's number. An empty cell becomes an unreadable file."""
    data = (cell or {}).get("bytes") or b""
    name = f"{row:06}.{_extension(data) or 'png'}"
    (folder / name).write_bytes(data)
    return name


def _extension(data: bytes) -> str | None:
    return next((name for start, name in SIGNATURES.items() if re.match(start, data, re.S)), None)


def _picture_columns(path: Path) -> list[str]:
    """Return the columns whose first cell holds a picture."""
    with suppress(OSError), path.open("rb") as file:
        # The footer lists the fields, so most tables are told apart without importing polars.
        file.seek(-8, 2)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), 2)
        if b"\x05bytes" in file.read():
            import polars as pl

            with suppress(pl.exceptions.PolarsError, IndexError):
                first = pl.scan_parquet(path, glob=False).head(1).collect().to_dicts()[0]
                held = {k: cell.get("bytes") for k, cell in first.items() if isinstance(cell, dict)}
                return [k for k, data in held.items() if type(data) is bytes and _extension(data)]
    return []


def _class_names(path: Path) -> "list[Expr]":
    """Return what puts names in place of the numbers in each `ClassLabel` column or list."""
    import polars as pl

    metadata = json.loads(pl.read_parquet_metadata(path).get("huggingface", "{}"))
    columns = []
    for column, feature in (metadata.get("info", {}).get("features") or {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            numbers = pl.col(column) if inner is feature else pl.element()
            # A label that is kept secret is -1, and becomes a missing one.
            names = numbers.replace_strict(dict(enumerate(inner["names"])), default=None)
            columns.append(names if inner is feature else pl.col(column).list.eval(names))
    return columns
