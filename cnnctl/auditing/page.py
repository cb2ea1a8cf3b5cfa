"""The audit's HTML page, which shows only the first findings of each kind and so stays small."""

from collections.abc import Callable
from pathlib import Path

from cnnctl.auditing.dataset import AuditedData
from cnnctl.auditing.findings import CopySet, Findings, Suspect
from cnnctl.auditing.summary import (
    CAUTION,
    Result,
    counts,
    describe_samples,
    format_chance,
    format_label,
    format_suggestion,
)
from cnnctl.core.arrays import Array
from cnnctl.core.text import listing
from cnnctl.core.version import VERSION
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.figures.sections import Card
from cnnctl.figures.thumbnails import row_values, thumbnail
from cnnctl.reporting.page import write_page

MAX_SUSPECTS = 120
MIN_SUSPECTS = 12
"""So many follow the likely ones, however small their chance, since wrong labels can hide."""
MAX_CARDS = 24
MAX_SETS = 18
MAX_IN_SET = 4
MAX_COLUMNS = 12


def write_audit_page(
    path: Path, name: str, findings: Findings, result: Result, shorten: Callable[[str], str]
) -> None:
    """Write the page. `result` is what `--json` gives, and `shorten` hides this machine's paths."""
    data = findings.data

    def suspects(found: list[Suspect], limit: int) -> tuple[int, list[Card]]:
        return len(found), [
            _card(
                data, sample, suggested=format_suggestion(suggested), chance=format_chance(chance)
            )
            for sample, suggested, chance in found[:limit]
        ]

    def sets(found: list[CopySet]) -> tuple[int, list[tuple[list[Card], int]]]:
        return len(found), [_set_cards(data, each.samples) for each in found[:MAX_SETS]]

    following = findings.suspects[len(findings.likely) :]
    agreeing = [each for each in findings.copies if not each.has_conflict]
    unreadable = [
        Card(file, [], {"fault": fault})
        for file, fault in list(data.unreadable.items())[:MAX_SUSPECTS]
    ]
    odd = [
        _card(data, sample, odd=reason if data.are_rows else "")
        for sample, reason in list(findings.odd.items())[:MAX_CARDS]
    ]
    # Each section has its number of findings, and those that it shows.
    sections = {
        "suspect_labels": suspects(findings.likely, MAX_SUSPECTS),
        "possible": suspects(max(findings.possible, following[:MIN_SUSPECTS], key=len), MAX_CARDS),
        "conflicting_duplicates": sets([each for each in findings.copies if each.has_conflict]),
        "duplicates_across_parts": sets([each for each in agreeing if each.spans_splits]),
        "duplicates": sets([each for each in agreeing if not each.spans_splits]),
        "unreadable": (len(data.unreadable), unreadable),
        "blank": (len(findings.blank), [_card(data, at) for at in findings.blank[:MAX_CARDS]]),
        "odd": (len(findings.odd), odd),
    }
    contents = {
        "name": name,
        "version": VERSION,
        "result": result,
        "samples": describe_samples(result),
        "counts": counts(result),
        "sections": sections,
        "agreement_text": data.check.agreement_text,
        "caution": CAUTION,
        "has_files": bool(data.preprocessing.resize),
    }
    write_page(path, "audit.html", contents, shorten)


def _set_cards(data: AuditedData, samples: list[int]) -> tuple[list[Card], int]:
    """Return the first cards of a set of copies, and how many more it has.

    One of each label and split comes first, so that a large set shows why it is listed.
    """
    firsts = {(str(data.label(at)), data.split_names[at]): at for at in reversed(samples)}
    ordered = list(dict.fromkeys([*sorted(firsts.values()), *samples]))
    return [_card(data, sample) for sample in ordered[:MAX_IN_SET]], len(samples) - MAX_IN_SET


def _card(data: AuditedData, index: int, **more_facts: str) -> Card:
    """Return one sample's entry on the page, with its name, its thumbnail and its caption."""
    sample = data.take(index)
    facts = {
        "label": format_label(data.label(index)),
        **more_facts,
        "part": data.split_names[index] if len(data.splits) > 1 else "",
        "values": _format_row(sample, data.preprocessing) if data.are_rows else "",
    }
    pictures = [] if data.are_rows else [thumbnail(sample, data.preprocessing)]
    known = {key: fact for key, fact in facts.items() if fact}
    return Card(data.name(index), pictures, known)


def _format_row(row: Array, preprocessing: Preprocessing) -> str:
    """Return a row's first values, with the names of their columns if it comes from a table."""
    cells = row_values(row, preprocessing).items()
    named = bool(preprocessing.columns)
    return listing([f"{name}={value}" if named else value for name, value in cells], MAX_COLUMNS)
