"""The findings of `audit` as text, for the terminal, the CSV table and the HTML page."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from cnnctl.auditing.findings import Findings
from cnnctl.core.text import counted, format_number, listing
from cnnctl.figures.tables import format_table, printable

MAX_PRINTED = 5
CAUTION = "More labels may be wrong than are counted, so look at the likeliest in any case."
COLUMNS = ("finding", "input", "part", "label", "suggested", "chance", "set", "reason")
Result = Mapping[str, Any]
"""What `audit --json` prints."""


class Count(NamedTuple):
    """One line of the overview, for the findings under one key of the result."""

    key: str
    title: str
    total: int
    detail: str = ""


def counts(result: Result) -> list[Count]:
    """Return a line for each check that was made."""

    def sets(key: str, title: str) -> Count:
        found = result[key]
        detail = f"in {counted(len(found), 'set')}" if found else ""
        return Count(key, title, sum(map(len, found)), detail)

    lines = []
    if result["likely_wrong"] is not None:
        more = f"and {result['possibly_wrong']:,} possibly" if result["possibly_wrong"] else ""
        more = more or ("" if result["likely_wrong"] else "but some may hide")
        lines.append(Count("suspect_labels", "likely wrong labels", result["likely_wrong"], more))
    if lines or result["conflicting_duplicates"]:
        lines.append(sets("conflicting_duplicates", "copies with different labels"))
    if len(result["samples"]) > 1:
        lines.append(sets("duplicates_across_parts", "copies across parts"))
    lines.append(sets("duplicates", "copies in all"))
    return lines + [Count(key, key, len(result[key])) for key in ("unreadable", "blank", "odd")]


def describe_samples(result: Result) -> str:
    """Return a text such as `912 samples (511 train, 401 test)`."""
    splits = result["samples"]
    each = ", ".join(f"{count:,} {name}" for name, count in splits.items())
    return counted(sum(splits.values()), "sample") + (f" ({each})" if len(splits) > 1 else "")


def format_label(label: Any, limit: int = 10) -> str:
    """Return a label, a number, or the first `limit` of a list of them, as text."""
    if isinstance(label, list):
        return listing([format_label(each) for each in label], limit) or "(none)"
    return f"{label:.15g}" if isinstance(label, float) else "" if label is None else label


def format_suggestion(label: Any) -> str:
    """Return a suggested label as text. A number is an estimate, and so has few digits."""
    if isinstance(label, list):
        return format_label(list(map(format_suggestion, label)))
    return format_number(label) if isinstance(label, float) else format_label(label)


def format_chance(chance: float) -> str:
    """Return a percentage from 1% to 99%, since no such estimate is certain."""
    return f"{min(max(chance, 0.01), 0.99):.0%}"


def short_name(name: str) -> str:
    """Return the last three parts of a path."""
    return "/".join(Path(name).parts[-3:])


def format_audit(result: Result) -> str:
    """Return what the command prints."""
    table = [[each.title, f"{each.total:,}", each.detail] for each in counts(result)]
    blocks = [describe_samples(result), format_table(table, left=(0, 2))]
    if suspects := result["suspect_labels"][:MAX_PRINTED]:
        rows = [
            [
                short_name(each["input"]),
                format_label(each["label"]),
                format_suggestion(each["suggested"]),
                format_chance(each["chance"]),
            ]
            for each in suspects
        ]
        header = ["likeliest wrong", "label", "suggested", "chance"]
        blocks.append(format_table([header, *rows], left=(0, 1, 2)))
        review = result["review"] and f"To go through them and correct them: {result['review']}"
        blocks.append("\n".join(filter(None, [CAUTION, review and printable(review)])))
    notes = [f"Not checked: {reason}." for reason in result["not_checked"]]
    notes += [f"Note: {remark}" for remark in result["remarks"]]
    blocks.append("\n".join(printable(line) for note in notes for line in note.splitlines()))
    blocks.append(f"Wrote {result['page']} and {result['table']}")
    return "\n\n".join(filter(None, blocks))


def table_rows(findings: Findings) -> Iterator[list[str]]:
    """Yield the header of the CSV table, and a row for each finding."""
    data = findings.data
    label_text = partial(format_label, limit=data.preprocessing.targets.outputs)

    def row(**cells: str) -> list[str]:
        return [cells.get(column, "") for column in COLUMNS]

    def sample_row(finding: str, sample: int, **cells: str) -> list[str]:
        cells |= {"input": data.name(sample), "part": data.split_names[sample]}
        return row(finding=finding, label=label_text(data.label(sample)), **cells)

    yield list(COLUMNS)
    for adverb, suspects in (("likely", findings.likely), ("possibly", findings.possible)):
        for sample, suggested, chance in suspects:
            cells = {"suggested": label_text(suggested), "chance": f"{chance:.4f}"}
            yield sample_row(f"{adverb} wrong label", sample, **cells)
    for number, (samples, has_conflict, spans_splits) in enumerate(findings.copies, 1):
        reasons = compress(["different labels", "across parts"], [has_conflict, spans_splits])
        cells = {"set": str(number), "reason": "; ".join(reasons)}
        yield from (sample_row("copy", sample, **cells) for sample in samples)
    for name, fault in data.unreadable.items():
        yield row(finding="unreadable", input=name, reason=fault)
    yield from (sample_row("blank", sample) for sample in findings.blank)
    yield from (sample_row("odd", sample, reason=why) for sample, why in findings.odd.items())
