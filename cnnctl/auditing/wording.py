"""The findings in words, for the terminal and the page. All work from what `--json` gives."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cnnctl.core.text import counted, listing
from cnnctl.figures.tables import format_table, printable

MAX_PRINTED = 5
Result = Mapping[str, Any]


class Count(NamedTuple):
    key: str
    title: str
    total: int
    detail: str = ""


def counts(result: Result) -> list[Count]:
    """A line for each check that was made."""

    def sets(key: str, title: str) -> Count:
        found = result[key]
        detail = f"in {counted(len(found), 'set')}" if found else ""
        return Count(key, title, sum(map(len, found)), detail)

    lines = []
    if result["likely_wrong"] is not None:
        more = f"and {result['possibly_wrong']:,} possibly" if result["possibly_wrong"] else ""
        lines.append(Count("suspect_labels", "likely wrong labels", result["likely_wrong"], more))
    if lines or result["conflicting_duplicates"]:
        lines.append(sets("conflicting_duplicates", "copies with different labels"))
    if len(result["samples"]) > 1:
        lines.append(sets("duplicates_across_parts", "copies across parts"))
    lines.append(sets("duplicates", "copies in all"))
    return lines + [Count(key, key, len(result[key])) for key in ("unreadable", "blank", "odd")]


def describe_samples(result: Result) -> str:
    parts = result["samples"]
    each = ", ".join(f"{count:,} {role}" for role, count in parts.items())
    return counted(sum(parts.values()), "sample") + (f" ({each})" if len(parts) > 1 else "")


def format_label(label: Any, limit: int = 10) -> str:
    if isinstance(label, list):
        return listing([format_label(each) for each in label], limit) or "(none)"
    return f"{label:.15g}" if isinstance(label, float) else "" if label is None else label


def format_chance(chance: float) -> str:
    """No estimate of this kind is certain."""
    return f"{min(max(chance, 0.01), 0.99):.0%}"


def short_name(name: str) -> str:
    return "/".join(Path(name).parts[-3:])


def format_audit(result: Result) -> str:
    table = [[each.title, f"{each.total:,}", each.detail] for each in counts(result)]
    blocks = [describe_samples(result), format_table(table, left=(0, 2))]
    if suspects := result["suspect_labels"][: min(MAX_PRINTED, result["likely_wrong"] or 0)]:
        rows = [
            [
                short_name(each["input"]),
                *(format_label(each[key]) for key in ("label", "suggested")),
                format_chance(each["chance"]),
            ]
            for each in suspects
        ]
        header = ["likeliest wrong", "label", "suggested", "chance"]
        blocks.append(format_table([header, *rows], left=(0, 1, 2)))
    notes = [f"Not checked: {reason}." for reason in result["not_checked"]]
    notes += [f"Note: {remark}" for remark in result["remarks"]]
    blocks.append("\n".join(printable(line) for note in notes for line in note.splitlines()))
    blocks.append(f"Wrote {result['page']} and {result['table']}")
    return "\n\n".join(filter(None, blocks))
