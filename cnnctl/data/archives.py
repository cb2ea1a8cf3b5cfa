"""Using an archive as a folder. It is unpacked once into the cache.

An archive is a zip, a Parquet file with pictures inside, or a folder of such files. A path
such as `set.zip/train` leads to a folder inside the zip.
"""

import io
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cnnctl.core.errors import InputError, RunError
from cnnctl.core.files import allowed_name, cache_folder, move_patiently
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.core.shared_files import stamp
from cnnctl.data.config import PATH_KEYS, SourceConfig
from cnnctl.data.disk_cache import DiskCache, digest, mark_used, remove_entry
from cnnctl.data.images.folders import entries
from cnnctl.data.scans.parquet import ROWS, shards_of, unpack_shards

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

MAX_BYTES = 100 * 10**9
MAX_ENTRIES = 1_000_000
MAX_LISTING_BYTES = 200 * 10**6
MAX_LEVELS = 50
ALWAYS_ALLOWED_BYTES = 256 * 10**6
MAX_GROWTH = 100
"""Beyond the size that is always allowed, a zip may unpack to this many times its own size."""

SUFFIX = ".unpacked"
ORIGIN = ".origin"
"""This file in a cache entry holds the path of the zip."""
COUNT = ".count"
"""This file in a cache entry holds the number of unpacked files."""
ENTRY_SIGNATURE = b"PK\1\2"
ENCRYPTED_FLAG = 0x1
UTF8_FLAG = 0x800
ADVICE = "unpack it yourself and give the folder"


def on_disk(path: Path, reporter: Reporter, cache: str | None = None) -> Path:
    """Return where a path to or into a zip can be read. Any other path is returned as it is."""
    if not (archive := archive_of(path)):
        return path
    root = _unpacked(archive.resolve(), cache_folder(cache).resolve(), reporter)
    return _content(root) if archive == path else root / path.relative_to(archive)


def source_on_disk(source: SourceConfig, reporter: Reporter, cache: str | None) -> SourceConfig:
    """Return a config's data entry with its paths into zips leading to the unpacked files."""
    paths = {key: Path(path) for key in PATH_KEYS if (path := getattr(source, key))}
    moved = {key: str(on_disk(p, reporter, cache)) for key, p in paths.items() if archive_of(p)}
    return source.model_copy(update=moved)


def archive_of(path: Path) -> Path | None:
    """Return the archive that a path leads to or into, if any."""
    levels = (path, *path.parents)
    zips = filter(os.path.isfile, (each for each in levels if each.suffix.lower() == ".zip"))
    tables = [path] if os.path.exists(path) else [p.parent for p in levels if p.name == ROWS]  # noqa: PTH110 (never raises)
    return next(zips, None) or next(filter(shards_of, tables), None)


def unpacked_root(path: Path) -> Path | None:
    """Return the cache's folder for a zip, if the path leads into such a folder."""
    roots = (each for each in (path, *path.parents) if each.parent.suffix == SUFFIX)
    return next((root for root in roots if root.with_name(ORIGIN).is_file()), None)


def in_archive(path: str) -> str:
    """Reverse `on_disk`: return the path into the zip, which outlasts the cache."""
    if SUFFIX not in path or not (root := unpacked_root(Path(path))):
        return path
    archive = Path(os.fsdecode(root.with_name(ORIGIN).read_bytes()))
    return str(archive if Path(path) == _content(root) else archive / Path(path).relative_to(root))


def naming_archives(text: str) -> str:
    """Return a message with each zip's own path in place of the cache's."""
    for end in reversed([match.end() for match in re.finditer(rf"\{SUFFIX}(?=[/\\])", text)]):
        # A path may hold spaces, so only the disk can tell where it starts.
        for start in (match.start() for match in re.finditer(r"[A-Za-z]:\\|[/\\]", text[:end])):
            with suppress(OSError, ValueError):
                archive = Path(os.fsdecode(Path(text[start:end], ORIGIN).read_bytes()))
                text = text[:start] + str(archive.parent).rstrip(os.sep) + text[end:]
                break
    return text


def _content(root: Path) -> Path:
    """Return the only folder or file that a zip holds, or else the folder of all its files."""
    held = [name for names in entries(root) for name in names]
    return root / held[0] if len(held) == 1 else root


def _unpacked(archive: Path, folder: Path, reporter: Reporter) -> Path:
    """Return the folder in the cache that holds a zip's files, unpacking them if need be."""
    cache = DiskCache(folder, SUFFIX, digest(os.fsencode(archive)))
    shards = shards_of(archive)
    entry = cache.path(digest(*(str(stamp(file)).encode() for file in shards or [archive])))
    root = entry / archive.name
    with suppress(OSError):
        if (entry / COUNT).read_text("latin-1") == _count(root):  # A cleaner may delete files.
            mark_used(entry)
            return root
        remove_entry(entry)
    for other in cache.entries():
        if other != entry or not (entry / COUNT).exists():
            remove_entry(other)
    partial = folder / f".{entry.name}.{os.urandom(4).hex()}.partial"
    try:
        cache.make_folder()
        partial.mkdir(mode=_folder_mode(archive))
        (partial / archive.name).mkdir()
        (unpack_shards if shards else _unpack)(archive, partial / archive.name, reporter)
        (partial / ORIGIN).write_bytes(os.fsencode(archive))
        (partial / COUNT).write_text(_count(partial / archive.name), "ascii")
        move_patiently(partial, entry)
    except OSError as error:
        if not (entry / COUNT).exists():  # Otherwise another run has finished first.
            message = f"cannot be unpacked into {folder}: {error.strerror}; {ADVICE}"
            raise RunError(message, file=archive) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    reporter.status(f"{archive}: unpacked into the cache in {folder}")
    return root


def _folder_mode(archive: Path) -> int:
    """Return permissions that hide the files from all who may not read the zip itself."""
    readers = archive.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    return stat.S_IRWXU | readers | readers >> 2


def _count(root: Path) -> str:
    return str(sum(len(files) for _, _, files in os.walk(root)))


class _ListingGuard(io.BufferedReader):
    """A zip's file that refuses a huge list of entries before zipfile spends long parsing it."""

    def read(self, size: int | None = -1, /) -> bytes:
        is_too_long = (size or 0) > MAX_LISTING_BYTES
        if is_too_long or (data := super().read(size)).count(ENTRY_SIGNATURE) > MAX_ENTRIES:
            raise InputError(f"lists more than the limit of {MAX_ENTRIES:,} entries; {ADVICE}")
        return data


def _unpack(archive: Path, root: Path, reporter: Reporter) -> None:
    """Extract a zip file into `root`, if there is room, and explain any damage."""
    import zlib
    from errno import EDQUOT, ENOSPC
    from zipfile import BadZipFile, ZipFile

    try:
        with _ListingGuard(io.FileIO(archive)) as file, ZipFile(file) as opened:
            members = _members(opened)
            _require_room(sum(each.file_size for each in members.values()), archive, root)
            for folder in {name.rpartition("/")[0] for name in members}:
                (root / folder).mkdir(parents=True, exist_ok=True)
            for done, (name, member) in enumerate(members.items(), 1):
                with opened.open(member) as packed, (root / name).open("xb") as plain:
                    shutil.copyfileobj(packed, plain)
                reporter.progress("unpacking", done, len(members))
    except InputError as error:
        error.file = archive
        raise
    except (BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OSError) as error:
        if getattr(error, "errno", None) in (ENOSPC, EDQUOT):
            raise
        reason = getattr(error, "strerror", None) or str(error) or "it is cut short"
        raise InputError(f"cannot be unpacked: {reason}", file=archive) from error


def _members(opened: "ZipFile") -> "dict[str, ZipInfo]":
    """Return the zip's files by their paths. One unsafe entry has the whole zip refused."""
    from zipfile import ZIP_DEFLATED, ZIP_STORED

    members = {}
    for member in opened.infolist():
        written = _name(member)
        parts = [part for part in written.split("/") if part not in ("", ".")]
        if not parts or "__MACOSX" in parts:
            continue
        name = "/".join(map(allowed_name, parts))
        faults = {
            "would lie outside the folder": ".." in parts or re.match("/|[A-Za-z]:/", written),
            "is a link": stat.S_ISLNK(member.external_attr >> 16),
            "is encrypted": member.flag_bits & ENCRYPTED_FLAG,
            # zipfile cannot bound the memory that the other methods take.
            "is compressed by another method than deflate": member.compress_type
            not in (ZIP_STORED, ZIP_DEFLATED),
            f"lies more than {MAX_LEVELS} folders deep": len(parts) > MAX_LEVELS,
            "is there twice": name in members,
        }
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            raise InputError(f"the entry {written[:200]!r} {fault}; if you trust the zip, {ADVICE}")
        if not written.endswith("/") and not stat.S_ISDIR(member.external_attr >> 16):
            members[name] = member
    return members


def _name(member: "ZipInfo") -> str:
    name = member.filename
    if not member.flag_bits & UTF8_FLAG:
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _require_room(size: int, archive: Path, root: Path) -> None:
    """Refuse a zip that unpacks to more than a limit or than the disk can hold."""
    limits = {
        "the limit": MAX_BYTES,
        f"the limit for a zip of its size, {MAX_GROWTH} times that": max(
            ALWAYS_ALLOWED_BYTES, MAX_GROWTH * archive.stat().st_size
        ),
        "the room on the cache's disk": shutil.disk_usage(root).free,
    }
    for name, most in limits.items():
        if size > most:
            raise InputError(
                f"would unpack to {format_bytes(size)}, past {name} ({format_bytes(most)}); "
                f"if you trust the zip, {ADVICE}"
            )
