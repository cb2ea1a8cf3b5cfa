"""The record of what a model has learnt from and been tested on.

It holds paths and traces of the samples, so it stays in the run folder when a model is handed on.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from cnnctl.core.errors import InputError
from cnnctl.data.held_out import HeldOut
from cnnctl.data.leaks.fingerprints import plain_fingerprints
from cnnctl.data.leaks.history import TrainingHistory
from cnnctl.runs.archive import read_archive, write_archive
from cnnctl.runs.model_file import model_path

FINGERPRINTS = "fingerprints.npz"
GROUP_RULES = ("guards_groups", "group_pattern", "group_column")


class Provenance(NamedTuple):
    """Hashes of the samples of every run behind a model, and where its last test split is."""

    history: TrainingHistory
    held_out: HeldOut | None = None


def write_provenance(folder: Path, provenance: Provenance) -> None:
    """Store a run's training history and the record of its test split in its folder."""
    history, held_out = provenance
    meta = {
        "held_out": held_out and held_out.model_dump(mode="json"),
        "inherited": history.inherited,
        "gap": history.gap,
        "groups": {key: getattr(history, key) for key in GROUP_RULES},
    }
    write_archive(
        folder / FINGERPRINTS, meta, vars(history.fingerprints) | {"sides": history.splits}
    )


def read_provenance(model: Path, name: str | None = None) -> Provenance:
    """Read the record of a model file or a run folder. If it is lost, the history's `gap` says why.

    A model that is already loaded gives the `name` of its record, as its file may have changed.
    """
    model = model_path(model)
    meta = {"lineage": name} if name else read_archive(model, with_arrays=False).meta
    path = model.resolve().with_name(FINGERPRINTS)
    try:
        if "lineage" not in meta:  # Format 1 kept the held-out split in the model.
            gap = f"{model.name} has no record of its samples"
            return Provenance(TrainingHistory(gap=gap), _held_out(meta))
        if path.exists() and (found := _read(path)).history.name == meta["lineage"]:
            return found
    except (InputError, ValidationError, KeyError, TypeError):
        gap = f"the record of the samples of {model.name} is damaged"
    else:
        gap = f"{model.name} is apart from its run folder, whose {FINGERPRINTS} records its samples"
    return Provenance(TrainingHistory(gap=gap))


def history_of(weights: str | None) -> TrainingHistory:
    """Return the samples that a run's starting weights have met, which are none without any."""
    return read_provenance(Path(weights)).history if weights else TrainingHistory()


def _read(path: Path) -> Provenance:
    meta, arrays = read_archive(path)
    splits = arrays.pop("sides")
    # The arrays that format 2 lacks keep their defaults.
    fingerprints = replace(plain_fingerprints(arrays["cells"]), **arrays)
    rules = meta.get("groups", {"guards_groups": False})
    history = TrainingHistory(fingerprints, splits, meta["inherited"], meta["gap"], **rules)
    return Provenance(history, _held_out(meta))


def _held_out(meta: dict[str, Any]) -> HeldOut | None:
    if not meta.get("held_out"):
        return None
    held_out = HeldOut.model_validate(meta["held_out"])
    # A cache's path from Windows is not absolute on Linux, and the reverse.
    is_foreign = held_out.cache and not Path(held_out.cache).is_absolute()
    return held_out.model_copy(update={"cache": None}) if is_foreign else held_out
