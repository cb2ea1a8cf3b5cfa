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
    "inlier", "defectfree", "nodefect", "nondefective", "undamaged",
}  # fmt: skip
FAULT_WORDS = {
    "bad", "ng", "nok", "def", "defect", "defects", "defective", "fault", "faults", FAULTY,
    "anomaly", "anomalies", "anomalous", "abnormal", "damaged", "broken", "fail", "failed",
    "reject", "rejected",
}  # fmt: skip
NEGATIONS = {"no", "non", "not", "without", "free"}
NO_FAULT = {"0", "false", "no", "negative"}


def is_good_name(label: str) -> bool:
    return "".join(words(label)) in GOOD_NAMES


def _hinted(label: str) -> str | None:
    """What a word says in a name such as `ok_front`, `not_ok` or `fault_free`."""
    own = set(letter_words(label))
    if (is_good := bool(own & GOOD_NAMES)) == bool(own & FAULT_WORDS):
        return None
    return GOOD if is_good != bool(own & NEGATIONS) else FAULTY


def judge_labels(config: DataConfig, sources: Sequence[RawTargets]) -> dict[str, str]:
    """`GOOD` or `FAULTY` for each label that is renamed or in the first, the training source."""
    every = [label for raw in sources for label in raw.labels({})[0]]
    renames = gather_labels(config, sources[:1], lambda _: every)[1]
    labels, codes = sources[0].labels({})
    names = {label: label for label in labels} | renames
    good = set(filter(is_good_name, names.values()))
    trained = [names[label] for label in labels]
    if good.isdisjoint(trained):
        # Folders may be batches or products, but a column of labels is there to mark the faults.
        are_folders = (origin := Path(sources[0].origin)).is_dir()
        if are_folders and (sets := [each for each in labels if (origin / each / "test").is_dir()]):
            raise sources[0].fault(
                f"holds sets with their own tests ({listing(sets, 3)}); give one"
            )
        are_flags = len(trained) == 2 and any(name.lower() in NO_FAULT for name in trained)
        usual = trained if are_folders and not are_flags else [trained[np.bincount(codes).argmax()]]
        good.update(
            [name for name in trained if _hinted(name) == GOOD]
            or [name for name in usual if _hinted(name) != FAULTY]
            or usual
        )
    return {label: GOOD if name in good else FAULTY for label, name in names.items()}


def are_faulty(judged: dict[str, str], raw: RawTargets) -> Array:
    """A label that was not judged is good by its name. So is a 0, unless a 1 or such is good."""
    has_codes = not all(is_good_name(label) for label, kind in judged.items() if kind == GOOD)
    names, codes = raw.labels(judged)
    good = [is_good_name(name) or (name.lower() in NO_FAULT and not has_codes) for name in names]
    if not any(good):
        good = [_hinted(name) == GOOD for name in names]
    return ~np.array(good)[codes]
