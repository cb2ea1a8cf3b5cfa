"""The result of `compare` as text."""

import json
import os
import textwrap
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from cnnctl.core.machine import format_bytes
from cnnctl.core.text import counted
from cnnctl.figures.tables import format_count, format_table, printable
from cnnctl.metrics.paired import LEVEL
from cnnctl.metrics.scores import SCORES, format_score

Entry = Mapping[str, Any]
"""One of the result's `runs`."""
WIDTH = 76
"""The columns of the runs share this many characters."""
NARROWEST_CELL = 20
MAX_SETTINGS = 40
FEW_GROUPS = 30
COSTS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "epochs": ("epochs", "{:,}".format),
    "train_seconds": ("training time", "{:,.2f} s".format),
    "parameters": ("parameters", "{:,}".format),
    "flops": ("FLOPs per sample", format_count),
    "model_bytes": ("model file", format_bytes),
}


def format_comparison(result: Mapping[str, Any]) -> str:
    """Write the verdict on each run, and then the runs side by side."""
    runs, settings = result["runs"], result["settings"]
    blank = [[""] * (len(runs) + 1)]
    rows = [["", *(run["run"] for run in runs)], *_setting_rows(settings, len(runs))]
    rows += blank + _score_rows(runs) + blank
    for key, (title, show) in COSTS.items():
        rows.append([title, *("-" if run[key] is None else show(run[key]) for run in runs)])
    closing = [] if settings else ["No setting differs."]
    if len(settings) > MAX_SETTINGS:
        closing = [f"{len(settings) - MAX_SETTINGS:,} more settings differ; --json lists all."]
    closing += _unfinished(runs)
    tests = sum(run["p_value"] is not None for run in runs)
    blocks = [_lines(_verdict(runs[0], run, tests)) for run in runs[1:]]
    blocks += [format_table(rows, left=range(len(runs) + 1)), _lines(closing)]
    if tests:
        blocks.append(
            "The test covers the choice of samples, not the training seed: another seed may "
            "score otherwise."
        )
    return "\n\n".join(filter(None, blocks))


def cautions(result: Mapping[str, Any]) -> list[str]:
    """Return what the numbers alone would not tell, for Python to give as warnings."""
    first, *others = runs = result["runs"]
    notes = [note for run in others for note in _notes(first, run)]
    return list(dict.fromkeys(_unfinished(runs) + notes))


def _lines(lines: Sequence[str]) -> str:
    return "\n".join(map(printable, lines))


def _setting_rows(settings: Mapping[str, list[Any]], runs: int) -> list[list[str]]:
    rows: list[list[str]] = []
    width = max(WIDTH // runs, NARROWEST_CELL)
    for place, values in list(settings.items())[:MAX_SETTINGS]:
        cells = [textwrap.wrap(text, width, break_on_hyphens=False) for text in _texts(values)]
        rows += map(list, zip_longest([place], *cells, fillvalue=""))
    return rows


def _texts(values: Sequence[Any]) -> list[str]:
    """Format one setting's values, leaving out the folders that their paths have in common."""
    shown = ["-" if each is None else each for each in values]
    texts = [s if isinstance(s, str) else json.dumps(s, ensure_ascii=False) for s in shown]
    folders = [set(Path(text).parents) for text in texts if Path(text).is_absolute()]
    common = max(map(str, set.intersection(*folders) if folders else ()), key=len, default="")
    return [text.removeprefix(common + os.sep) if common else text for text in texts]


def _score_rows(runs: Sequence[Entry]) -> list[list[str]]:
    parts = [f"{run['part']} ({run['samples']:,})" if run["part"] else "-" for run in runs]
    keys = dict.fromkeys(key for run in runs for key in run["scores"])
    return [["scored on", *parts]] + [
        [SCORES[key].title, *(format_score(key, run["scores"].get(key)) for run in runs)]
        for key in keys
    ]


def _unfinished(runs: Sequence[Entry]) -> list[str]:
    return [
        f"{run['run']} has not finished; this is its model so far."
        for run in runs
        if not run["finished"]
    ]


def _verdict(first: Entry, run: Entry, tests: int) -> list[str]:
    """Return the lines on one run's test against the first, which is one of so many `tests`."""
    if run["p_value"] is None:
        return _notes(first, run)
    shared, name = run["shared"], SCORES[run["shared"]["score"]].title
    if run["verdict"] != "unclear":
        verdict = f"{run['run']} is {run['verdict']} than {first['run']} by more than chance"
    else:
        verdict = f"{run['run']} and {first['run']} differ by no more than chance"
    if tests > 1 and run["p_value"] < LEVEL:
        even = "" if run["verdict"] == "unclear" else "even "
        verdict += (
            f", {even}allowing for {tests} comparisons ({_format_p(run['adjusted_p_value'])})"
        )
    samples = counted(shared["samples"], "sample")
    if shared["units"] < shared["samples"]:
        samples += f" ({shared['units']:,} independent, by their groups, copies or times)"
    lines = [f"By {name}, {verdict}.", f"  On the {samples} that both held out:"]
    for key, score in shared["scores"].items():
        low, high = (_change(key, end) for end in score["interval"])
        lines.append(
            f"  {SCORES[key].title} {format_score(key, score['first'])} to "
            f"{format_score(key, score['this'])}, a change of {_change(key, score['difference'])}"
            f"{' points' * (SCORES[key].is_percentage)} (95% interval {low} to {high}), "
            f"{_format_p(score['p_value'])}"
        )
    return lines + [f"  {note}" for note in _notes(first, run)]


def _notes(first: Entry, run: Entry) -> list[str]:
    """Return why a run was not tested against the first, or the caveats of its test."""
    if run["reason"]:
        return [f"No test of {run['run']} against {first['run']}: {run['reason']}."]
    notes = list(run["shared"]["notes"])
    if run["shared"]["part"] == "validation":
        notes.append(
            "They share too few test samples, so validation samples count too. Those chose the "
            "best epoch or other settings, which flatters a run."
        )
    if run["shared"]["units"] < FEW_GROUPS and run["verdict"] == "unclear":
        notes.append("They share too few samples to show any but a large difference.")
    return notes


def _change(key: str, value: float) -> str:
    """Write a difference with its sign, and in points if the score is a percentage."""
    size = f"{100 * abs(value):.2f}" if SCORES[key].is_percentage else format_score(key, abs(value))
    return f"{'-' if value < 0 else '+'}{size}"


def _format_p(value: float) -> str:
    if value < 0.001:
        return "p < 0.001"
    # A p-value just under the level must not be rounded up to it.
    return f"p = {min(value, 0.049) if value < LEVEL else value:.2g}"
