"""Label Studio's answers about whole pictures."""

import json
from pathlib import Path

import pytest

from cnnctl.core.errors import InputError
from tests.labelled import chosen, labelled, save_pictures, save_rows

COMMAS = ["crack, small", "crack, large", "dent, small", "dent, large"]


def export(choices, imported=None, question="choice", url="part ({0}).png"):
    """Save pictures and a JSON export with these choices for each. No choice is an open task."""
    save_pictures("set", len(choices), pattern="part ({index}).png")
    tasks = []
    for number, own in enumerate(choices):
        annotation = {"result": [{"from_name": question, "value": {"choices": own}}]}
        data = {"image": url.format(number)} | (imported or {})
        tasks.append({"id": number, "data": data, "annotations": [annotation] if own else []})
    Path("set/export.json").write_text(json.dumps(tasks))


def labels():
    return [label for _, label in labelled(chosen("set")[1]["train"])]


def test_a_choice_with_a_comma_is_one_class(project):
    export([[label] for label in COMMAS * 3])
    assert chosen("set")[0].task == "classification"
    assert labels() == COMMAS * 3


def test_several_choices_with_commas_stay_whole(project):
    export([COMMAS[: 1 + number % 4] for number in range(12)])
    draft, parts = chosen("set")
    targets = parts["train"].targets
    assert draft.task == "multilabel"
    assert targets.label_sets({}, targets.guess_separators())[0] == sorted(COMMAS)


@pytest.mark.parametrize("question", ["choice", "label", "verdict"])
def test_an_imported_field_is_not_the_target(project, question):
    export([["a"], ["b"]] * 5 + [[]], {"label": "imported"}, question)
    assert labels() == ["a", "b"] * 5


def test_json_min_has_its_answers_after_the_id(project):
    rows = save_pictures("set")
    tasks = [
        {"image": name, "label": "old", "id": n, "side": label, "annotator": 1, "annotation_id": 1}
        for n, (name, label) in enumerate(rows)
    ]
    Path("set/export.json").write_text(json.dumps(tasks))
    assert labelled(chosen("set")[1]["train"]) == rows


def test_a_csv_export_with_two_possible_answers_needs_a_target(project):
    rows = save_pictures("set")
    cells = [(1, 1, label, n, name, "old") for n, (name, label) in enumerate(rows)]
    save_rows("set/export.csv", cells, "annotation_id,annotator,choice,id,image,label")
    with pytest.raises(InputError, match="--target"):
        chosen("set")
    assert labelled(chosen("set", "choice")[1]["train"]) == rows


def test_renamed_uploads_are_found(project):
    export([["a"], ["b"]] * 5, url="/data/upload/1/93b885ad-part_{0}.png")
    names = [name for name, _ in labelled(chosen("set")[1]["train"])]
    assert names == [f"part ({number}).png" for number in range(10)]
