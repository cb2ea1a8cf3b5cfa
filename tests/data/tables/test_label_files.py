"""Labels in files beside the pictures, as the tools of the trade write them."""

import csv
import json
import random
from pathlib import Path

import pytest

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.config import SourceConfig
from cnnctl.data.tables.dialect import ExpectedSchema, open_cells, open_table
from tests.labelled import NAMES, chosen, labelled, save_pictures, save_rows, train_on
from tests.project import pictures


def hugging_face_csv(folder, rows):
    rows = [(name, f"photo {name}", label) for name, label in rows]
    save_rows(f"{folder}/metadata.csv", rows, "file_name,caption,kind")


def hugging_face_lines(folder, rows):
    lines = [json.dumps({"file_name": name, "width": 8, "label": label}) for name, label in rows]
    Path(folder, "metadata.jsonl").write_text("\n".join(lines))


def roboflow(folder, rows):
    flags = [(name, 0, *(int(label == each) for each in NAMES)) for name, label in rows]
    save_rows(f"{folder}/_classes.csv", flags, "filename, Unlabeled, top, low", ", ")


def annotations(folder, rows):
    save_rows(f"{folder}/val_annotations.txt", [(*row, 0, 0, 7, 7) for row in rows], None, "\t")


def answer(*labels, **more):
    result = {"from_name": "side", "type": "choices", "value": {"choices": labels}}
    return {"result": [result], "was_cancelled": False} | more


def task(number, name, *answers):
    data = {"image": f"/data/upload/1/{number:08x}-{name}"}
    return {"id": number, "data": data, "annotations": answers, "predictions": [answer("wrong")]}


def label_studio(folder, rows):
    tasks = [
        task(number, name, answer("wrong"), answer(label), answer("wrong", was_cancelled=True))
        for number, (name, label) in enumerate(rows)
    ]
    Path(folder, "project-1.json").write_text(json.dumps(tasks))


def short_records(rows):
    return [
        {"annotation_id": number + 1, "annotator": 1, "choice": label, "id": number}
        | {"image": f"/data/local-files/?d=set/{name}", "lead_time": number / 3}
        for number, (name, label) in enumerate(rows)
    ]


def label_studio_min(folder, rows):
    Path(folder, "project-1.json").write_text(json.dumps(short_records(rows)))


def label_studio_csv(folder, rows):
    records = short_records(rows)
    with Path(folder, "project-1.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(records[0]), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(records)


WRITERS = [
    *(hugging_face_csv, hugging_face_lines, roboflow, annotations),
    *(label_studio, label_studio_min, label_studio_csv),
]


@pytest.mark.parametrize("write", WRITERS)
def test_a_label_file_labels_its_folder(project, write):
    write("set", rows := save_pictures("set"))
    draft, parts = chosen("set")
    assert draft.task == "classification" and labelled(parts["train"]) == rows


@pytest.mark.parametrize("write", WRITERS)
def test_each_part_has_its_own_labels_in_every_command(project, write):
    rows = {}
    for start, part in enumerate(("train", "valid", "test")):
        write(f"set/{part}", own := save_pictures(f"set/{part}", 20, start=30 * start))
        rows[part] = own
    assert list(map(labelled, chosen("set")[1].values())) == list(rows.values())
    assert train_on(project, "set")["test"]["accuracy"] == 1
    table = next(path for path in Path("set/test").iterdir() if path.suffix != ".png")
    for data in ([], ["set"], ["set/test"], [table], ["set/test", "--targets", table]):
        scores = project.json("evaluate", "run", *data)
        assert (scores["samples"], scores["accuracy"]) == (20, 1)
    answers = csv.DictReader(project.run("predict", "run", table).stdout.splitlines())
    assert [(Path(each["input"]).name, each["label"]) for each in answers] == rows["test"]


def test_class_folders_with_annotations_for_val(project):
    save_pictures("set/train", 20, "{label}/images/{index}.png")
    annotations("set/val", rows := save_pictures("set/val/images", start=20))
    save_pictures("set/test/images", start=40)
    assert labelled(chosen("set")[1]["test"]) == rows
    assert train_on(project, "set")["test"]["samples"] == 12
    table = "set/val/val_annotations.txt"
    for data in (["set/val"], [table], ["set/val/images", "--targets", table]):
        assert project.json("evaluate", "run", *data)["accuracy"] == 1
    assert len(project.run("predict", "run", table).stdout.splitlines()) == 13
    Path("far").mkdir()
    save_rows("far/metadata.csv", rows, "file_name,label")
    assert project.json("evaluate", "run", "set/val", "--targets=far/metadata.csv")["accuracy"] == 1


def test_one_label_file_above_the_parts_keeps_their_split(project):
    rows = save_pictures("set", 20, "train/{index}.png")
    hugging_face_lines("set", rows + save_pictures("set", 6, "test/{index}.png"))
    assert {role: len(part) for role, part in chosen("set")[1].items()} == {"train": 20, "test": 6}


@pytest.mark.parametrize("column", ["camera", "kind"])
def test_a_test_part_without_labels_is_not_used(project, column):
    hugging_face_csv("set/train", save_pictures("set/train"))
    rows = [(name, -1) for name, _ in save_pictures("set/test")]
    save_rows("set/test/metadata.csv", rows, f"file_name,{column}")
    assert list(chosen("set")[1]) == ["train"]


def test_folders_are_classes_unless_the_labels_cut_across_them(project):
    rows = save_pictures("classes", pattern="{label}/{index}.png")
    hugging_face_lines("classes", [(name, len(label) + (label == "top")) for name, label in rows])
    assert {label for _, label in labelled(chosen("classes")[1]["train"])} == set(NAMES)
    rows = [row for day in "ab" for row in save_pictures("days", pattern=day + "/{index}.png")]
    hugging_face_lines("days", rows)
    assert {label for _, label in labelled(chosen("days")[1]["train"])} == set(NAMES)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.json", '{"0.png": "top"}'),
        ("0.xml", "<annotation/>"),
        ("more/list.txt", "0.png top\n1.png low"),
        ("metadata.jsonl", '{"file_name": "0.png", "text": "a photo"}'),
        ("metadata.jsonl", "{"),
    ],
)
def test_labels_that_are_not_understood_never_make_an_autoencoder(project, name, text):
    save_pictures("set")
    Path("set/README.txt").write_text("Some photos.")
    with pytest.raises(InputError, match=r"manifest; or give --task anomaly .* autoencoder"):
        chosen("set")
    Path("set", name).parent.mkdir(exist_ok=True)
    Path("set", name).write_text(text)
    with pytest.raises(InputError, match=name):
        chosen("set")


def test_several_choices_are_multilabel_and_an_open_task_is_dropped(project):
    rows = save_pictures("set")
    tasks = [
        task(number, name, answer(label, *["dark spot"] * (number % 3 == 0)))
        for number, (name, label) in enumerate(rows[1:])
    ]
    Path("set/export.json").write_text(json.dumps([*tasks, task(99, rows[0][0])]))
    draft, parts = chosen("set/export.json")
    names, flags = parts["train"].targets.label_sets({}, parts["train"].targets.guess_separators())
    assert (draft.task, names) == ("multilabel", ["dark spot", "low", "top"])
    assert flags.sum(axis=0).tolist() == [4, 6, 5]


def test_a_row_for_each_label_is_one_sample(project):
    rows = [(name, f"bright {label}") for name, label in save_pictures("set", 30)]
    more = [(name, '"dim, a little"') for name, _ in rows[::3]]
    save_rows("set/a.csv", rows + more, "file,class_name")
    draft, parts = chosen("set/a.csv", "class_name")
    names, flags = parts["train"].targets.label_sets({}, parts["train"].targets.guess_separators())
    assert (draft.task, names) == ("multilabel", ["bright low", "bright top", "dim, a little"])
    assert flags.shape == (30, 3) and flags[:, 2].tolist() == [True, False, False] * 10
    train_on(project, draft.sources["train"], "multilabel")
    save_rows("set/b.csv", rows[:5], "file,class_name")
    assert project.json("evaluate", "run", "set/b.csv")["samples"] == 5
    save_rows("set/a.csv", rows + more[:1], "file,class_name")
    assert chosen("set/a.csv", "class_name")[0].task == "classification"


@pytest.mark.parametrize("path", [r"C:\me\photos\{}", "http://host.invalid/x/{}?v=1", r"old\{}"])
def test_init_finds_pictures_by_foreign_paths(project, path):
    rows = [(f"{label}/{n}.png", label) for label in NAMES for n in range(8 + (label == "top") * 9)]
    for name, _ in rows:
        save_pictures("set/pictures", 1, name)
    save_rows("set/t.csv", [(path.format(name), label) for name, label in rows], "path,label")
    assert chosen("set/t.csv")[1]["train"].inputs.names == [f"pictures/{n}" for n, _ in rows]


def test_init_finds_pictures_by_ids_without_their_zeros(project):
    rows = save_pictures("set/images", pattern="{index:05}.png")
    save_rows("set/t.csv", [(n, label) for n, (_, label) in enumerate(rows)], "id,label")
    assert labelled(chosen("set")[1]["train"]) == rows


@pytest.mark.parametrize("cell", ["{}", '"{}"', '"[{}]"'])
def test_pixels_in_one_cell_are_pixels_in_columns(project, cell):
    images, labels = pictures(40)
    flat, usage = images.reshape(40, -1), ["Training"] * 30 + ["PublicTest", "PrivateTest"] * 5
    cells = [cell.format((", " if "[" in cell else " ").join(map(str, row))) for row in flat]
    save_rows("packed.csv", zip(labels, cells, usage, range(40), strict=True), "y,pixels,Usage,age")
    header = ",".join(["y", *(f"p{index}" for index in range(64)), "Usage"])
    save_rows("wide.csv", zip(labels, *flat.T, usage, strict=True), header)
    for name in ("packed", "wide"):
        source = chosen(f"{name}.csv", "y")[0].sources["train"]
        assert train_on(project, source, out=name, input=[8, 8, 1])["test"]["samples"] == 10
    save_rows("new.csv", zip(cells), "pixels")
    expected = project.run("predict", "wide", "wide.csv").stdout
    assert project.run("predict", "packed", "new.csv").stdout == expected
    save_rows("new.csv", zip([*cells, cell.format("1 2 3")]), "pixels")
    assert (
        "line 42: a cell holds 3 numbers"
        in project.run("predict", "packed", "new.csv", code=2).stderr
    )


def test_any_other_list_of_objects_is_a_plain_table(project):
    rows = [{"id": 1, "size": {"wide": n}, "marks": [1, 1], "y": n % 2} for n in range(3)]
    Path("t.json").write_text(json.dumps(rows))
    table = open_table(SourceConfig(inputs="t.json"), Reporter())
    assert table.names == ["id", "size.wide", "marks", "y"]
    assert [cells[2] for cells in next(table.blocks()).head(3)] == ["1", "2", "1;1", "0"]


def test_row_numbers_are_not_taken_for_the_names_beside_them(project):
    rows = save_pictures("set")[::-1]
    save_rows("set/t.csv", [(n, *row) for n, row in enumerate(rows)], ",file,grade")
    assert labelled(chosen("set")[1]["train"]) == rows


def test_classes_may_be_named_by_numbers(project):
    rows = [
        (name, label.replace("top", "7").replace("low", "3"))
        for name, label in save_pictures("set")
    ]
    flags = [(name, int(label == "3"), int(label == "7")) for name, label in rows]
    save_rows("set/_classes.csv", flags, "filename,3,7")
    assert labelled(chosen("set")[1]["train"]) == rows


def test_pixels_in_one_cell_need_no_header(project):
    images, labels = pictures(12)
    cells = [" ".join(map(str, each.flat)) for each in images]
    save_rows("t.csv", zip(labels, cells, strict=True))
    block = next(open_table(SourceConfig(inputs="t.csv"), Reporter()).blocks())
    assert [cells[1] for cells in block.head(2)] == ["1", *cells[1].split()]


def test_a_cell_may_hold_a_large_picture(project):
    save_rows("t.csv", [(label, " ".join(["255"] * 200 * 200)) for label in "ab"], "y,pixels")
    assert (
        len(open_cells(SourceConfig(inputs="t.csv"), Reporter(), ExpectedSchema()).names) == 40_001
    )


def test_decimal_commas_in_one_cell_do_not_part_its_numbers(project):
    cell = " ".join(f"{index},5" for index in range(40))
    Path("t.csv").write_text(f"y;signal\na;{cell}\nb;{cell}\n")
    with pytest.raises(InputError, match="commas in column 'signal' could be decimal marks"):
        open_table(SourceConfig(inputs="t.csv", delimiter=";"), Reporter())


def mangled(value, rng):
    if rng.random() < 0.02:
        return rng.choice([None, 1.5, "", "\ud800", [], {}, [[1]], {"choices": {}}, True])
    if isinstance(value, dict):
        return {key: mangled(each, rng) for key, each in value.items() if rng.random() > 0.01}
    return [mangled(each, rng) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("write", [label_studio, label_studio_min])
def test_a_mangled_export_is_read_or_refused(project, write):
    write("set", save_pictures("set", 6))
    tasks, outcomes = json.loads(Path("set/project-1.json").read_text()), set()
    for seed in range(60):
        Path("set/project-1.json").write_text(json.dumps(mangled(tasks, random.Random(seed))))
        try:
            outcomes.add(chosen("set")[0].task)
        except InputError:
            outcomes.add("refused")
    assert {"refused", "classification"} <= outcomes and "autoencoder" not in outcomes


def test_good_pictures_stay_an_anomaly_set_beside_a_table(project):
    rows = save_pictures("set", pattern="train/good/{index}.png")
    rows += save_pictures("set", pattern="test/{label}/{index}.png")
    save_rows("set/notes.csv", rows, "file,label")
    assert chosen("set")[0].task == "anomaly"


def test_a_split_is_found_though_its_test_rows_come_last(project, monkeypatch):
    monkeypatch.setattr("cnnctl.data.tables.suspects.SAMPLED_CELLS", 0)
    rows = [(n % 2, n % 7 / 3, "Training" if n < 1100 else "PublicTest") for n in range(1200)]
    save_rows("t.csv", rows, "y,x,Usage")
    assert len(chosen("t.csv", "y")[1]["test"]) == 100
