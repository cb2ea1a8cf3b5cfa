"""Keeping the slices of a volume, and the files of a patient, on one side of every split.

A group is named after its first file and that file's pixels, so no patient's id is ever stored.

A `Collection` holds one split's inputs, targets and groups. A `TrainingHistory` lists the samples
that a model's earlier runs used.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from cnnctl.core.shared_files import stamp
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.disk_cache import digest
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.leaks.fingerprints import hash_groups
from cnnctl.data.leaks.history import TRAINED, TrainingHistory
from cnnctl.data.scans.pictures import NIFTI, TIFF, file_of, is_scan, readable_volume

PATIENT_IN_NAME = re.compile(r".*(?<![a-z])(?:patient|subject|sub)[ _-]?\d+", re.IGNORECASE)
SAMPLED_BYTES = 1 << 16


def with_scan_groups(splits: Mapping[SplitName, Collection]) -> dict[SplitName, Collection]:
    """Group scans by patient, in the splits that have no groups yet. The training split is first.

    If all training scans seem to be one patient's, as anonymised ones may, each study or else each
    series is a group. A lone volume gets none here, and is later cut into runs of consecutive
    slices.
    """
    files = {name: _scan_files(split) for name, split in splits.items() if split.groups is None}
    owners = {file: _owners(file) for each in files.values() for file in each}
    training = {owners[file] for file in files.get("train", [])}
    levels = (level for level in range(4) if len({each[level] for each in training}) > 1)
    if (level := next(levels, None)) is None:
        return dict(splits)
    first_files = {own[level]: file for file, own in reversed(owners.items())}
    if len(first_files) == sum(map(len, files.values())):  # File names may still show groups.
        return dict(splits)
    names = {owner: _group_name(file) for owner, file in first_files.items()}
    groups = {name: [names[owners[file][level]] for file in each] for name, each in files.items()}
    return {
        name: replace(split, groups=np.array(groups[name])) if groups.get(name) else split
        for name, split in splits.items()
    }


def with_known_patients(
    collection: Collection, history: TrainingHistory
) -> tuple[Collection, TrainingHistory]:
    """Give new scans and training scans of one patient the same group, so that the leak is seen.

    Only the training files that still exist can be compared.
    """
    known, rows = history.fingerprints, np.flatnonzero(history.splits == TRAINED).tolist()
    files = _scan_files(collection) if collection.groups is None else []
    own = {Path(file).absolute() for file in set(files)}
    paths = {row: known.path(row) for row in rows if own and known.names[row]}
    others = set(filter(Path.exists, {Path(file_of(path)) for path in paths.values()} - own))
    paths = {row: path for row, path in paths.items() if Path(file_of(path)) in others}
    trained = Collection(ImageFiles(Path(), list(paths.values())))
    both = with_scan_groups({"train": trained, "test": collection})
    if (names := both["train"].groups) is None:
        return with_scan_groups({"train": collection})["train"], history
    groups = known.groups.copy()
    groups[list(paths)] = hash_groups(names)
    return both["test"], replace(history, fingerprints=replace(known, groups=groups))


def _scan_files(split: Collection) -> list[str]:
    """Return the file of each sample, or nothing if no sample comes from a scan."""
    paths = split.inputs.paths() if isinstance(split.inputs, ImageFiles) else []
    files = list(map(file_of, paths))
    return files if files != paths or any(map(is_scan, paths)) else []


def _owners(file: str) -> tuple[str, ...]:
    """Return what identifies a file's patient, its study, its series and the file itself."""
    named = PATIENT_IN_NAME.match(file)
    patient, study, series = named[0] if named else "", "", ""
    if not file.lower().endswith(NIFTI + TIFF) and is_scan(file) and Path(file).exists():
        stated, study, series = _identities(file, stamp(Path(file)))
        patient = stated or patient
    return patient or study or series or file, study or series or file, series or file, file


@lru_cache(maxsize=1 << 18)
def _identities(file: str, state: object) -> tuple[str, str, str]:
    """Read a DICOM header once for each `state` of its file, since `init` opens its data often."""
    volume = readable_volume(file)
    return volume.identities if volume else ("", "", "")


def _group_name(path: str) -> str:
    """Return a file's name with a hash of its pixels, as files in two folders may share a name."""
    volume = readable_volume(path) if is_scan(path) or path.lower().endswith(TIFF) else None
    if volume is None:
        return Path(path).name
    with Path(path).open("rb") as file:
        file.seek((volume.pixels_start + file.seek(0, 2)) // 2)
        return f"{Path(path).name} {digest(file.read(SAMPLED_BYTES))[:8]}"
