"""Telling which labels mean a good sample. Every other label is a kind of fault."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.data.collection import letter_words, words
from cnnctl.data.config import DataConfig
from cnnctl.data.targets import RawTargets
from cnnctl.tasks.labels import gather_labels

GOOD, FAULTY = "good", "faulty"
GOOD_NAMES = {
    GOOD, "ok", "okay", "normal", "nominal", "pass", "passed", "healthy", "benign", "intact",
    "inlier", "defectfree", "nodefect", "nondefective", "undamaged", "flawless",
}  # fmt: skip
FAULT_WORDS = {
    "bad", "ng", "nok", "def", "defect", "defects", "defective", "fault", "faults", FAULTY,
    "anomaly", "anomalies", "anomalous", "abnormal", "damaged", "broken", "fail", "failed",
    "reject", "rejected", "crack", "cracks", "cracked", "scratch", "scratches", "scratched", "dent",
    "dented", "damage", "flaw", "flawed", "stain", "stained", "contaminated", "contamination",
}  # fmt: skip
NEGATIONS = {"no", "non", "not", "without", "free"}
NO_FAULT = {"0", "false", "no", "negative"}
FAULT_FLAGS = {"true", "yes", "positive"}


def is_good_name(label: str) -> bool:
    return "".join(words(label)) in GOOD_NAMES


def _hinted(label: str) -> str | None:
    """What a word says in a name such as `ok_front`, `not_ok` or `fault_free`."""
    own = set(letter_words(label))
    if (is_good := bool(own & GOOD_NAMES)) == bool(own & FAULT_WORDS):
        return None
    return GOOD if is_good != bool(own & NEGATIONS) else FAULTY


def _says_good(label: str) -> bool:
    return is_good_name(label) or _hinted(label) == GOOD


def named_fault(labels: Sequence[str]) -> int | None:
    """The index of the one of two labels that plainly means a fault, as in `ok` and `scratch`."""
    kinds = [GOOD if is_good_name(label) else _hinted(label) for label in labels]
    if kinds[0] == kinds[1]:
        return None
    return kinds.index(FAULTY) if FAULTY in kinds else 1 - kinds.index(GOOD)


def judge_labels(config: DataConfig, sources: Sequence[RawTargets]) -> dict[str, str]:
    """Map every label of the sources to `GOOD` or `FAULTY`. The first source is the training one.

    The model stores the result, so that a label means the same in every later file.
    """
    every = [label for raw in sources for label in raw.labels({})[0]]
    renames = gather_labels(config, sources[:1], lambda _: every)[1]
    names = {label: label for label in sources[0].labels({})[0]} | renames
    good = set(filter(_says_good, names.values()))
    if good.isdisjoint(sources[0].labels(renames)[0]):
        good.update(_presumed_good(sources[0], renames))
    judged = {label: GOOD if name in good else FAULTY for label, name in names.items()}
    return judged | {label: _judge(judged, label) for label in every}


def _presumed_good(training: RawTargets, renames: dict[str, str]) -> list[str]:
    """The labels to take as good when none of the training labels says that it is.

    Folders may be batches or products, so all of them count. A column of labels is there to mark
    the faults, so only its commonest label does.
    """
    origin, (names, codes) = Path(training.origin), training.labels(renames)
    if sets := [label for label in training.labels({})[0] if (origin / label / "test").is_dir()]:
        raise training.fault(f"holds sets with their own tests ({listing(sets, 3)}); give one")
    are_flags = len(names) == 2 and any(name.lower() in NO_FAULT for name in names)
    usual = names if origin.is_dir() and not are_flags else [names[np.bincount(codes).argmax()]]
    return [name for name in usual if _hinted(name) != FAULTY] or usual


def _judge(judged: dict[str, str], label: str) -> str:
    """A new label is judged by its own name. A `0` or `no` is good unless a `1` or `yes` is."""
    if label in judged:
        return judged[label]
    good = {name.lower() for name, kind in judged.items() if kind == GOOD} - NO_FAULT
    is_reversed = any(name in FAULT_FLAGS or name.lstrip("-").isdecimal() for name in good)
    return GOOD if _says_good(label) or (label.lower() in NO_FAULT and not is_reversed) else FAULTY


def are_faulty(judged: dict[str, str], raw: RawTargets) -> Array:
    """Flag the faulty samples. No label's meaning depends on the other labels in `raw`."""
    labels, codes = raw.labels({})
    return np.array([_judge(judged, label) == FAULTY for label in labels])[codes]
