"""Opening arrays as a data set: one file, an .npz, or a folder of idx, .npy or .ts files.

`source` is the config's entry for the data. A `Collection` holds one split's inputs and targets.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import listing
from cnnctl.data.arrays.files import ArrayFile, archive_members, is_array_file, open_array
from cnnctl.data.arrays.series import is_series_file, read_series
from cnnctl.data.collection import CAMEL_HUMP, SPLIT_WORDS, Collection, SplitName, split_of, words
from cnnctl.data.config import SourceConfig
from cnnctl.data.images.folders import entries
from cnnctl.data.targets import RawTargets

# The earlier a word, the surer its meaning: `x` beats `data` in an .npz that has both.
INPUT_WORDS = ("x", "images", "inputs", "features", "image", "imgs", "signals", "data", "arr0")
TARGET_WORDS = ("y", "labels", "targets", "label", "target", "arr1")


def array_files(folder: Path) -> list[str]:
    """Return the .npy and idx files in a folder, without a .gz that is also there unpacked."""
    names = [name for name in entries(folder)[1] if is_array_file(Path(name))]
    packed = {f"{name}.gz" for name in names}
    return [name for name in names if name not in packed and not name.lower().endswith(".npz")]


def series_files(folder: Path, name: str | None = None) -> dict[SplitName, Path]:
    """Return the .ts file of each split in a folder, such as X_TRAIN.ts and X_TEST.ts.

    If the folder holds several sets, `name` or else the folder's own name chooses one.
    """
    sets: dict[str, dict[SplitName, Path]] = {}
    for file in filter(is_series_file, map(Path, entries(folder)[1])):
        set_name, split = _set_and_split(file.stem)
        sets.setdefault(set_name, {})[split] = folder / file
    if len(sets) < 2:
        return next(iter(sets.values()), {})
    if (wanted := _set_and_split(name or folder.resolve().name)[0]) not in sets:
        names = [files.get("train", min(files.values())).name for files in sets.values()]
        raise InputError(f"holds the series {listing(names)}; name the file to use", file=folder)
    return sets[wanted]


def _set_and_split(stem: str) -> tuple[str, SplitName]:
    """Divide a file's stem, such as `Beef_TRAIN`, into the data set's name and the split."""
    said = words(CAMEL_HUMP.sub(" ", stem))
    last = max((place for place, word in enumerate(said) if word in SPLIT_WORDS), default=None)
    split = "train" if last is None else SPLIT_WORDS[said.pop(last)]
    return "".join(said), split


def open_arrays(source: SourceConfig, with_targets: bool) -> dict[SplitName, Collection]:
    """Open the splits of an array source. Without `with_targets`, its targets are never opened."""
    path = Path(source.inputs)
    if path.is_dir() and not array_files(path):
        files = series_files(path).items()
        return {split: Collection(*read_series(file, with_targets)) for split, file in files}
    if not path.is_dir() and path.suffix.lower() != ".npz":
        if source.group is not None:
            raise InputError('has no columns for "group"; name a file with "groups"', file=path)
        if is_series_file(path):
            return {"train": Collection(*read_series(path, with_targets))}
        return {"train": Collection(open_array(path))}
    names = array_files(path) if path.is_dir() else archive_members(path)

    def member(name: str) -> ArrayFile:
        return open_array(path / name) if path.is_dir() else open_array(path, name)

    inputs = _by_split(names, INPUT_WORDS, path)
    if not inputs and len(names) == 1:
        inputs = {"train": names[0]}
    if not inputs:
        raise InputError(
            f"holds {listing(names) or 'no arrays'}; name the arrays x and y, or x_train, "
            "y_train, x_test and y_test",
            file=path,
        )
    targets = _by_split(names, TARGET_WORDS, path) if with_targets else {}
    groups = _groups(source, names, member)
    return {
        split: Collection(
            member(name),
            as_targets(member(targets[split])) if split in targets else None,
            groups if split == "train" else None,
        )
        for split, name in inputs.items()
    }


def read_side_array(path: Path) -> RawTargets:
    """Read targets or groups from an array file of their own."""
    if path.suffix.lower() != ".npz":
        return as_targets(open_array(path))
    names = archive_members(path)
    found = names if len(names) == 1 else list(_by_split(names, TARGET_WORDS, path).values())
    if len(found) != 1:
        raise InputError(f"holds {listing(names)}; it must hold one array, or y", file=path)
    return as_targets(open_array(path, found[0]))


def as_targets(array: ArrayFile) -> RawTargets:
    """Read an array as targets, with one row for each sample."""
    if sum(size > 1 for size in array.shape[1:]) > 1:
        raise InputError(
            f"has shape {array.shape}, but targets are (samples,) or (samples, targets)",
            file=str(array),
        )
    return RawTargets(array.read().reshape(array.shape[0], -1), str(array))


def _groups(
    source: SourceConfig, names: list[str], member: Callable[[str], ArrayFile]
) -> Array | None:
    """Read the array of group ids that a source names, if it names one."""
    if source.group is None:
        return None
    if not isinstance(source.group, str) or source.group not in names:
        raise InputError(
            f"has no array {source.group!r} of groups; it holds {listing(names)}",
            file=source.inputs,
        )
    return member(source.group).read().reshape(-1)


def _by_split(names: Sequence[str], kinds: Sequence[str], path: Path) -> dict[SplitName, str]:
    """Return, for each split, the name that best matches one of the words in `kinds`."""
    ranked: dict[SplitName, list[tuple[tuple[int, int], str]]] = {}
    for name in names:
        said = [word for word in words(name.replace("arr_", "arr")) if word not in SPLIT_WORDS]
        ranks = [kinds.index(word) for word in said if word in kinds]
        is_target = any(word in TARGET_WORDS for word in said)
        if ranks and is_target == (kinds is TARGET_WORDS) and "names" not in said:
            rank = (len(said), min(ranks))
            ranked.setdefault(split_of(name) or "train", []).append((rank, name))
    for candidates in ranked.values():
        best = [name for rank, name in candidates if rank == min(candidates)[0]]
        if len(best) > 1:
            raise InputError(
                f"holds {listing(best)}, and any could be meant; keep one, or give the source "
                '"inputs" and "targets" as separate files',
                file=path,
            )
    return {split: min(candidates)[1] for split, candidates in ranked.items()}
