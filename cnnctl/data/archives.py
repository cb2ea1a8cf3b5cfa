"""A zip as a folder: unpacked once into the cache. `set.zip/train` is a path inside it."""

import hashlib
import io
import os
import re
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cnnctl.core.errors import InputError, RunError
from cnnctl.core.files import allowed_name, cache_folder, move_patiently, sweep_cache
from cnnctl.core.machine import format_bytes
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import PATH_KEYS, SourceConfig
from cnnctl.data.images.folders import entries
from cnnctl.data.stamps import stamp

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

MAX_BYTES, MAX_ENTRIES, MAX_LEVELS = 100 * 10**9, 1_000_000, 50
MAX_GROWTH, ALWAYS_ALLOWED_BYTES = 100, 256 * 10**6
"""Past that size, a zip may unpack to at most so many times its own."""
MAX_LISTING_BYTES = 200 * 10**6
SUFFIX, ORIGIN, COUNT = ".unpacked", ".origin", ".count"
ENTRY_MARK, ENCRYPTED, NAMED_IN_UTF8, STORED, DEFLATED = b"PK\1\2", 0x1, 0x800, 0, 8
ADVICE = "unpack it yourself and give the folder"


def on_disk(path: Path, reporter: Reporter, cache: str | None = None) -> Path:
    """Where a path that leads to or into a zip can be read; any other path as it is."""
    if not (archive := archive_of(path)):
        return path
    root = _unpacked(archive.resolve(), cache_folder(cache).resolve(), reporter)
    return _content(root) if archive == path else root / path.relative_to(archive)


def source_on_disk(source: SourceConfig, reporter: Reporter, cache: str | None) -> SourceConfig:
    paths = {key: Path(path) for key in PATH_KEYS if (path := getattr(source, key))}
    moved = {key: str(on_disk(p, reporter, cache)) for key, p in paths.items() if archive_of(p)}
    return source.model_copy(update=moved)


def archive_of(path: Path) -> Path | None:
    if ".zip" not in str(path).lower():
        return None
    named = (each for each in (path, *path.parents) if each.suffix.lower() == ".zip")
    return next(filter(os.path.isfile, named), None)


def unpacked_root(path: Path) -> Path | None:
    """The folder that stands for a zip, if the path leads into one."""
    roots = (each for each in (path, *path.parents) if each.parent.suffix == SUFFIX)
    return next((root for root in roots if root.with_name(ORIGIN).is_file()), None)


def in_archive(path: str) -> str:
    """The reverse of `on_disk`: a path that outlasts the cache."""
    if SUFFIX not in path or not (root := unpacked_root(Path(path))):
        return path
    archive = Path(os.fsdecode(root.with_name(ORIGIN).read_bytes()))
    return str(archive if Path(path) == _content(root) else archive / Path(path).relative_to(root))


def naming_archives(text: str) -> str:
    """A message with each zip's own path in the place of the cache's."""
    for end in reversed([match.end() for match in re.finditer(rf"\{SUFFIX}(?=[/\\])", text)]):
        # A path may hold spaces, so only the disk can tell where it starts.
        for start in (match.start() for match in re.finditer(r"[A-Za-z]:\\|[/\\]", text[:end])):
            with suppress(OSError, ValueError):
                archive = Path(os.fsdecode(Path(text[start:end], ORIGIN).read_bytes()))
                text = text[:start] + str(archive.parent).rstrip(os.sep) + text[end:]
                break
    return text


def _content(root: Path) -> Path:
    """A zip of one folder or one file is that folder or file."""
    held = [name for names in entries(root) for name in names]
    return root / held[0] if len(held) == 1 else root


def _unpacked(archive: Path, cache: Path, reporter: Reporter) -> Path:
    subject, state = (
        hashlib.sha256(os.fsencode(str(each))).hexdigest()[:16]
        for each in (archive, stamp(archive))
    )
    entry = cache / f"{subject}-{state}{SUFFIX}"
    root = entry / archive.name
    with suppress(OSError):
        if (entry / COUNT).read_text("latin-1") == _count(root):  # nobody has tidied files away
            with suppress(OSError):
                os.utime(entry)
            return root
        shutil.rmtree(entry)
    for other in sweep_cache(cache, SUFFIX):
        if other.name.startswith(subject) and not (other == entry and (entry / COUNT).exists()):
            shutil.rmtree(other, ignore_errors=True)
    partial = cache / f".{entry.name}.{os.urandom(4).hex()}.partial"
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.mkdir(mode=_folder_mode(archive))
        (partial / archive.name).mkdir()
        _unpack(archive, partial / archive.name, reporter)
        (partial / ORIGIN).write_bytes(os.fsencode(archive))
        (partial / COUNT).write_text(_count(partial / archive.name), "ascii")
        move_patiently(partial, entry)
    except OSError as error:
        if not (entry / COUNT).exists():  # else another run has finished first
            message = f"cannot be unpacked into {cache}: {error.strerror}; {ADVICE}"
            raise RunError(message, file=archive) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    reporter.status(f"{archive}: unpacked into the cache in {cache}")
    return root


def _folder_mode(archive: Path) -> int:
    """The cache may be shared, and who may not read the zip must not read its files."""
    readers = archive.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH)
    return stat.S_IRWXU | readers | readers >> 2


def _count(root: Path) -> str:
    return str(sum(len(files) for _, _, files in os.walk(root)))


class _Guarded(io.BufferedReader):
    """zipfile reads the list of entries in one piece, and then takes long over each entry."""

    def read(self, size: int | None = -1, /) -> bytes:
        is_too_long = (size or 0) > MAX_LISTING_BYTES
        if is_too_long or (data := super().read(size)).count(ENTRY_MARK) > MAX_ENTRIES:
            raise InputError(f"lists more than the limit of {MAX_ENTRIES:,} entries; {ADVICE}")
        return data


def _unpack(archive: Path, root: Path, reporter: Reporter) -> None:
    import zlib
    from errno import EDQUOT, ENOSPC
    from zipfile import BadZipFile, ZipFile

    try:
        with _Guarded(io.FileIO(archive)) as file, ZipFile(file) as opened:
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
    """The files by their paths. One entry that is unfit has the whole zip refused."""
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
            "is encrypted": member.flag_bits & ENCRYPTED,
            # zipfile cannot bound the memory that the other methods take.
            "is compressed by another method than deflate": member.compress_type
            not in (STORED, DEFLATED),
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
    if not member.flag_bits & NAMED_IN_UTF8:
        with suppress(UnicodeError):  # macOS and Linux write UTF-8 without saying so
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _require_room(size: int, archive: Path, root: Path) -> None:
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
