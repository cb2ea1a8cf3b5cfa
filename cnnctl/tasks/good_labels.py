"""Telling which labels mean a good sample. Every other label is a kind of fault."""

from collections.abc import Sequence

from cnnctl.data.collection import letter_words, words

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


def is_good_name(label: str) -> bool:
    """Return whether the whole label is a usual name for good samples."""
    return "".join(words(label)) in GOOD_NAMES


def hinted_kind(label: str) -> str | None:
    """Return what a word says in a name such as `ok_front`, `not_ok` or `fault_free`."""
    own = set(letter_words(label))
    if (is_good := bool(own & GOOD_NAMES)) == bool(own & FAULT_WORDS):
        return None
    return GOOD if is_good != bool(own & NEGATIONS) else FAULTY


def says_good(label: str) -> bool:
    """Return whether the label, or a word in it, marks its samples as good."""
    return is_good_name(label) or hinted_kind(label) == GOOD


def named_fault(labels: Sequence[str]) -> int | None:
    """Return which of two labels plainly means a fault, as of `ok` and `scratch`, if one does."""
    kinds = [GOOD if is_good_name(label) else hinted_kind(label) for label in labels]
    if kinds[0] == kinds[1]:
        return None
    return kinds.index(FAULTY) if FAULTY in kinds else 1 - kinds.index(GOOD)
