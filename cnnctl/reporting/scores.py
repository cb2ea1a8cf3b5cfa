"""Scores as text: an epoch's line, and the results of `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cnnctl.core.text import counted, listing
from cnnctl.figures.tables import format_table, printable, score_rows
from cnnctl.metrics.scores import SCORES, Scores, format_score
from cnnctl.reporting.headline import SPLITS, Headline, headline_of, last_split, run_headline

if TYPE_CHECKING:  # Every command's console imports this module.
    from cnnctl.tasks.reports.base import Report


def format_epoch(row: Mapping[str, float], epochs: int) -> str:
    """Write a row of the log as one line."""
    pieces = [f"epoch {row['epoch']:>{len(str(epochs))}.0f}/{epochs}"]
    for split in SPLITS:
        keys = [column.partition("_")[2] for column in row if column.startswith(f"{split}_")]
        scores = [f"{SCORES[key].title} {format_score(key, row[f'{split}_{key}'])}" for key in keys]
        if scores:
            pieces.append(f"{split} {', '.join(scores)}")
    return " | ".join(pieces)


def format_training(report: "Report", result: Mapping[str, Any]) -> str:
    """Write the result of `train`, with the sentences that the task's report adds."""
    from cnnctl.runs.folder import HELD_OUT

    keys = score_keys(result)
    table = score_table("part", split_scores(result), keys)
    lines = [_format_headline(run_headline(result), run_in_words(report, result)), "", table]
    if rule := report.decision_rule(dict(result)):
        lines.append(rule)
    if result["best_epoch"]:
        lines.append(f"Early stopping kept epoch {result['best_epoch']} of {result['epochs']}.")
    if folds := result["folds"]:
        spreads = [
            f"{SCORES[key].title} {format_score(key, mean)} "
            f"± {format_score(key, folds['deviation'][key])}"
            for key, mean in folds["mean"].items()
        ]
        lines += ["", score_table("fold", fold_scores(result), keys)]
        lines.append(f"Mean ± standard deviation: {', '.join(spreads)}")
    lines += ["", f"Trained in {result['train_seconds']:.1f} s. Model: {result['model']}"]
    if result["validation"] or result["test"]:
        lines.append(f"Predictions for the held-out samples: {result['run'] / HELD_OUT}")
    return "\n".join([*lines, f"Report: {result['report']}"])


def format_evaluation(report: "Report", result: Mapping[str, Any]) -> str:
    """Write the result of `evaluate`, with the remarks and tables that the task's report adds."""
    scores = result["clean"] or dict(result)
    remarks = report.remarks(scores)
    rows = [["samples", f"{scores['samples']:,}", remarks.get("samples", "")]]
    rows += [
        [kind.title, kind.format(scores[key]), remarks.get(key, "")]
        for key, kind in SCORES.items()
        if scores.get(key) is not None
    ]
    if "unfamiliar" in scores:
        rows.append(["unfamiliar", f"{scores['unfamiliar']:.2%}", "unlike the training data"])
    blocks = [
        _format_headline(headline_of("", result), report.in_words(scores)),
        format_table(rows, left=(0, 2)),
        report.decision_rule(scores),
        *map(str, report.tables(scores)),
    ]
    return "\n\n".join(filter(None, blocks))


def run_in_words(
    report: "Report", result: Mapping[str, Any], details: Scores | None = None
) -> str | None:
    """Return the plain sentence under a run's headline. With folds it is of the median one."""
    if folds := fold_scores(result):
        ranked = sorted(folds, key=lambda number: headline_of("", folds[number]).value)
        number = ranked[len(ranked) // 2]
        words = report.in_words(folds[number]["clean"] or folds[number])
        return words and f"Fold {number} is a typical one. {words}"
    scores = result[last_split(result)]
    return report.in_words((scores["clean"] or scores) | (details or {}))


def describe_headline(headline: Headline) -> list[str]:
    """Return a phrase on the headline's interval, and one on its baseline if it has one."""
    key = headline.key
    phrases = [f"from {counted(headline.samples, 'sample')}"]
    if headline.interval:
        low, high = (format_score(key, end) for end in headline.interval)
        phrases[0] = f"95% interval {low} to {high}, {phrases[0]}"
    if headline.baseline is not None:
        baseline = format_score(key, headline.baseline)
        phrases.append(f"baseline {baseline}, by always giving {SCORES[key].baseline}")
    return phrases


def caveats(headline: Headline) -> list[str]:
    """Return what a reader must know before believing a headline. Each one can stand alone."""
    key, sentences = headline.key, []
    if headline.all_leaked:
        sentences.append(
            "The model has learnt from these very samples, from copies of them or from others of "
            "their groups, so this score flatters it and says nothing of new data."
        )
    elif headline.with_leaks is not None:
        sentences.append(
            f"The data has {counted(headline.leaked, 'leaked sample')}: the model has learnt from "
            f"them, from near copies or from others of their groups. The {_name(headline)} of "
            f"{format_score(key, headline.value)} leaves them out; with them it is "
            f"{format_score(key, headline.with_leaks)}."
        )
    if unknown := headline.unknown_classes:
        left_out = [f"{printable(name)} ({count:,})" for name, count in unknown.items()]
        sentences.append(
            f"This score leaves out the classes that the model does not know: {listing(left_out)}."
        )
    if headline.shortcuts:
        found = [f"{printable(each['by'])} ({each['score']:.0%})" for each in headline.shortcuts]
        sentences.append(
            f"Possible shortcuts, with the balanced accuracy of each alone: {listing(found)}. "
            "This score holds for new data only if they go with the target there too."
        )
    if headline.title in ("train", "validation"):
        sentences.append("No part was held out for testing, so this score flatters the model.")
    if not (judged := headline.goal or headline).beats_baseline:
        kind = SCORES[judged.key]
        sentences.append(
            f"By {kind.title}, this model is no better than the baseline of always giving "
            f"{kind.baseline}, as far as {counted(judged.samples, 'sample')} can tell."
        )
    return sentences


def split_scores(result: Mapping[str, Any]) -> dict[str, Scores]:
    """Return each split's scores, and those with its leaked samples apart if it has any."""
    rows: dict[str, Scores] = {}
    for split in SPLITS:
        if scores := result[split]:
            rows[split] = scores["clean"] or scores
            if scores["clean"]:
                rows[f"{split}, with leaks"] = scores
    return rows


def fold_scores(result: Mapping[str, Any]) -> dict[str, Scores]:
    """Return each fold's scores by its number, if the run has folds."""
    folds = result["folds"]["scores"] if result["folds"] else []
    return {str(number): scores for number, scores in enumerate(folds, 1)}


def score_keys(result: Mapping[str, Any]) -> list[str]:
    """Return the keys of the scores that any split or fold has."""
    rows = (split_scores(result) | fold_scores(result)).values()
    return [key for key in SCORES if any(row.get(key) is not None for row in rows)]


def score_table(heading: str, items: Mapping[str, Scores], keys: Sequence[str]) -> str:
    return format_table(score_rows(heading, items, keys))


def _name(headline: Headline) -> str:
    return f"{headline.title} {SCORES[headline.key].title}".strip()


def _format_headline(headline: Headline, words: str | None) -> str:
    name, value = _name(headline), format_score(headline.key, headline.value)
    name = name[0].upper() + name[1:] if name.split()[0].islower() else name  # "mAP" stays.
    line = f"{name} {value} ({'; '.join(describe_headline(headline))})"
    return "\n".join(filter(None, [line, printable(words or ""), *caveats(headline)]))
