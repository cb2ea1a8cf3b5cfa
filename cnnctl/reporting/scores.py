"""Scores as text: an epoch's line, and the results of `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any

from cnnctl.core.text import counted, listing
from cnnctl.figures.tables import format_table, printable
from cnnctl.metrics.scores import SCORES, format_score
from cnnctl.reporting.headline import PARTS, Headline, headline_of, run_headline

CLASS_SCORES = ("precision", "recall", "f1", "dice", "iou")
MAX_SHOWN_CLASSES = 20
"""A wider confusion matrix does not fit a terminal."""


def format_epoch(row: Mapping[str, float], epochs: int) -> str:
    line, current = f"epoch {row['epoch']:>{len(str(epochs))}.0f}/{epochs}", ""
    for column, value in row.items():
        part, _, key = column.partition("_")
        if part in PARTS:
            line += "," if part == current else f" | {part}"
            line += f" {SCORES[key].title} {format_score(key, value)}"
            current = part
    return line


def describe_headline(headline: Headline) -> list[str]:
    """Its interval and its baseline."""
    key, spread, baseline = headline.key, "", format_score(headline.key, headline.baseline)
    if headline.interval:
        low, high = (format_score(key, end) for end in headline.interval)
        spread = f"95% interval {low} to {high}, "
    lines = [f"{spread}from {counted(headline.samples, 'sample')}"]
    if headline.baseline is not None:
        lines.append(f"baseline {baseline}, by always giving {headline.baseline_rule}")
    return lines


def caveats(headline: Headline) -> list[str]:
    """What a reader must know before believing it, in plain sentences."""
    name, sentences = SCORES[headline.key].title, []
    if headline.flatters:
        sentences.append(
            "The model has learnt from these very samples, from copies of them or from others of "
            "their groups, so this score flatters it and says nothing of new data."
        )
    elif headline.whole is not None:
        sentences.append(
            f"That leaves out {counted(headline.leaked, 'leaked sample')}: the model has learnt "
            f"from them, from near copies or from others of their groups. With them the {name} "
            f"is {format_score(headline.key, headline.whole)}."
        )
    if headline.shortcuts:
        found = [f"{printable(each['by'])} ({each['score']:.0%})" for each in headline.shortcuts]
        sentences.append(
            f"Possible shortcuts, with the balanced accuracy of each alone: {listing(found)}. "
            "This score holds for new data only if they go with the target there too."
        )
    if headline.title in ("train", "validation"):
        sentences.append("No part was held out for testing, so this score flatters the model.")
    if not headline.beats_baseline:
        sentences.append(
            f"By {name}, this model is no better than the baseline of always giving "
            f"{headline.baseline_rule}, as far as {counted(headline.samples, 'sample')} can tell."
        )
    return sentences


def _format_headline(headline: Headline) -> str:
    name = f"{headline.title} {SCORES[headline.key].title}".strip()
    value, details = format_score(headline.key, headline.value), describe_headline(headline)
    return "\n".join(
        [f"{name[0].upper()}{name[1:]} {value} ({'; '.join(details)})", *caveats(headline)]
    )


def score_rows(result: Mapping[str, Any]) -> dict[str, Any]:
    """Each part's scores, those without its leaked samples first."""
    rows: dict[str, Any] = {}
    for part in PARTS:
        if scores := result[part]:
            rows |= (
                {part: scores["clean"], f"{part}, with leaks": scores}
                if scores["clean"]
                else {part: scores}
            )
    return rows


def score_keys(result: Mapping[str, Any]) -> list[str]:
    """The scores that any part or fold has."""
    rows = [*score_rows(result).values(), *(result["folds"] or {}).get("scores", [])]
    return [key for key in SCORES if any(row.get(key) is not None for row in rows)]


def format_training(result: Mapping[str, Any]) -> str:
    keys = score_keys(result)
    lines = [
        _format_headline(run_headline(result)),
        "",
        score_table("part", score_rows(result), keys),
    ]
    if result["positive"] is not None:
        lines.append(_positive_line(result))
    if "false_alarm_rate" in result["train"]:
        lines.append(_alarm_line(result))
    if result["best_epoch"]:
        lines.append(f"Early stopping kept epoch {result['best_epoch']} of {result['epochs']}.")
    if folds := result["folds"]:
        spreads = [
            f"{SCORES[key].title} {format_score(key, folds['mean'][key])} "
            f"± {format_score(key, folds['deviation'][key])}"
            for key in folds["mean"]
        ]
        each = {str(number): scores for number, scores in enumerate(folds["scores"], 1)}
        lines += ["", score_table("fold", each, keys)]
        lines.append(f"Mean ± standard deviation: {', '.join(spreads)}")
    lines += ["", f"Trained in {result['train_seconds']:.1f} s. Model: {result['model']}"]
    lines.append(f"Report: {result['report']}")
    return "\n".join(lines)


def score_table(title: str, parts: Mapping[str, Mapping[str, float]], keys: Sequence[str]) -> str:
    rows = [
        [name, f"{scores['samples']:,}", *(format_score(key, scores.get(key)) for key in keys)]
        for name, scores in parts.items()
    ]
    return format_table([[title, "samples", *(SCORES[key].title for key in keys)], *rows])


def _positive_line(scores: Mapping[str, Any]) -> str:
    line = f"The positive class is {printable(scores['positive'])}"
    if scores["threshold"] is None:
        return f"{line}."
    return f"{line}, chosen from a probability of {scores['threshold']:.4g}."


def _alarm_line(scores: Mapping[str, Any]) -> str:
    return f"A sample is anomalous above a score of {scores['threshold']:.4g}."


def format_evaluation(scores: Mapping[str, Any]) -> str:
    headline, scores = headline_of("", scores), scores["clean"] or scores
    remarks = {} if "positive" in scores else {"f1": "mean over the classes"}
    if "cost" in scores:
        remarks["cost"] = f"per sample, where a miss costs {scores['miss_cost']:g} false alarms"
    if "classes" in scores and "confusion" not in scores:
        remarks["accuracy"] = "a sample counts only if all its labels are right"
    rows = [["samples", f"{scores['samples']:,}", ""]]
    if "faulty" in scores:
        rows[0][2] = f"{scores['faulty']:,} of them faulty"
    rows += [
        [SCORES[key].title, format_score(key, scores[key]), remarks.get(key, "")]
        for key in SCORES
        if scores.get(key) is not None
    ]
    if "unfamiliar" in scores:
        rows.append(["unfamiliar", f"{scores['unfamiliar']:.2%}", "unlike the training data"])
    blocks = [_format_headline(headline), format_table(rows, left=(0, 2))]
    if "positive" in scores:
        blocks.append(_positive_line(scores))
    if "false_alarm_rate" in scores:
        blocks.append(_alarm_line(scores))
    if "classes" in scores:
        by_class = {each["label"]: each for each in scores["classes"]}
        keys = [key for key in CLASS_SCORES if key in scores["classes"][0]]
        blocks.append(_detail_table("class", by_class, keys))
    if len(scores.get("targets", ())) > 1:
        by_target = {each["target"]: each for each in scores["targets"]}
        blocks.append(_detail_table("target", by_target, ("rmse", "mae", "r2")))
    if scores.get("confusion"):
        blocks.append(_confusion(scores["confusion"], list(by_class)))
    return "\n\n".join(blocks)


def _detail_table(title: str, items: Mapping[str, Any], keys: Sequence[str]) -> str:
    counts = [key for key in ("samples", "pixels") if key in next(iter(items.values()))]
    rows = [
        [name, *(f"{each[key]:,}" for key in counts), *(format_score(k, each[k]) for k in keys)]
        for name, each in items.items()
    ]
    return format_table([[title, *counts, *(SCORES[key].title for key in keys)], *rows])


def _confusion(matrix: list[list[int]], labels: list[str]) -> str:
    if len(labels) <= MAX_SHOWN_CLASSES:
        rows = [[label, *map(str, row)] for label, row in zip(labels, matrix, strict=True)]
        header = ["true \\ predicted", *(label[:10] for label in labels)]
        return f"Confusion matrix\n{format_table([header, *rows])}"
    mistakes = [
        (count, labels[true], labels[chosen])
        for true, row in enumerate(matrix)
        for chosen, count in enumerate(row)
        if count and true != chosen
    ]
    mistakes.sort(key=lambda mistake: -mistake[0])
    rows = [[true, chosen, f"{count:,}"] for count, true, chosen in mistakes[:MAX_SHOWN_CLASSES]]
    table = format_table([["true", "predicted", "samples"], *rows], left=(0, 1))
    return f"Commonest confusions (--json has the whole matrix)\n{table}"
