"""Groups that only the files' names hint at, and pictures that are alike but not the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import cnnctl
from cnnctl.data.config import DataConfig
from cnnctl.data.loading import load_dataset
from cnnctl.tasks import task_named
from tests.project import MLP

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def noise(seed, cells, side):
    coarse = np.random.default_rng(seed).integers(0, 256, (cells, cells, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC), float)


def save(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(name)


def patch(group, number):
    """A group's pictures share a tint, and nothing of their layout."""
    return 0.6 * noise(group, 1, 24) + 0.4 * noise([group, number, 1], 8, 24)


def write(pattern, groups, numbers=range(5), draw=patch):
    """Return each file's group. Groups take the two classes in turn."""
    files = {}
    for group in groups:
        for number in numbers:
            serial = np.random.default_rng([group, number]).integers(10**8)
            name = pattern.format(
                label="ab"[group % 2], group=group, local=group // 2, number=number, serial=serial
            )
            save(name, draw(group, number))
            files[name] = group
    return files


def load(train="set", task="classification", side=16, **data):
    config = DataConfig.model_validate({"train": train, **data})
    return load_dataset(config, task_named(task).targets, (side, side, 3), lists_copies=True)


def sets(names, values):
    members = {}
    for name, value in zip(names, values, strict=True):
        members.setdefault(value, set()).add(Path(name).resolve())
    return set(map(frozenset, members.values()))


def found_sets(dataset):
    names = dataset.train.all_names
    return sets(names, dataset.train.all_group_ids[: len(names)].tolist())


@pytest.mark.parametrize(
    "pattern",
    [
        "{label}/patient{group}_{number}.png",
        "{label}/{serial}_P{group:03}_{number}.png",
        "{label}/s{serial}p{group}n{number}.png",
        "{label}/IMG_{group}_jpg.rf.{serial:x}.png",
        "{label}/clip{local}/frame_{number}.png",
        "{label}/{group}/visit{number}/scan.png",
    ],
)
def test_groups_are_found_in_names(pattern):
    files = write(f"set/{pattern}", range(24))
    dataset = load()
    assert found_sets(dataset) == sets(files, files.values())
    assert not set(dataset.train.group_ids) & set(dataset.test.group_ids)
    assert any("120 pictures form 24 groups" in line for line in dataset.notices)


@pytest.mark.parametrize(
    ("task", "targets"),
    [("classification", ["x", "y"]), ("regression", [0.5, 7.25]), ("multilabel", ["x;y", "x"])],
)
def test_groups_are_found_in_the_names_that_a_table_gives(task, targets):
    files = write("photos/{serial}-case{group}.png", range(24))
    rows = [f"{name},{targets[group % 2]}\n" for name, group in files.items()]
    Path("t.csv").write_text("file,y\n" + "".join(rows))
    assert found_sets(load({"inputs": "t.csv", "target": "y", "file": "file"}, task)) == sets(
        files, files.values()
    )


def test_a_target_in_the_names_is_no_group():
    files = write("photos/{group}_{serial}.png", range(1, 25))
    Path("t.csv").write_text("file,y\n" + "".join(f"{n},{y}\n" for n, y in files.items()))
    assert len(
        found_sets(load({"inputs": "t.csv", "target": "y", "file": "file"}, "regression"))
    ) == len(files)


def test_the_split_is_the_same_at_any_input_size():
    write("set/{label}/patient{group}_{number}.png", range(24))
    small, large = load(side=4), load(side=40, resize="crop")
    assert found_sets(small) == found_sets(large)
    assert small.test.rows.tolist() == large.test.rows.tolist()


def test_allowing_groups_turns_the_search_off():
    files = write("set/{label}/patient{group}_{number}.png", range(24))
    assert len(found_sets(load(allow_leaks=["groups"]))) == len(files)


def test_names_alone_make_no_group():
    def unrelated(group, number):
        return patch(100 * group + number, 0)

    files = write("set/{label}/batch{group}_{number}.png", range(24), draw=unrelated)
    assert len(found_sets(load())) == len(files)


def test_a_class_is_no_group():
    files = write("set/{label}/kind{group}_{number}.png", range(2), range(20))
    dataset = load()
    assert (len(found_sets(dataset)), dataset.test.leaked.sum()) == (len(files), 0)


@pytest.mark.parametrize("patients", [4, 6])
def test_two_or_three_patients_in_a_class_are_groups(patients):
    files = write("set/{label}/p{group}_{serial}.png", range(patients), range(30))
    dataset = load(validation_rate=0.1)
    assert found_sets(dataset) == sets(files, files.values())
    assert set(dataset.train.targets.values) == {0, 1}


def test_two_cameras_that_see_every_class_are_no_groups():
    files = {}
    for label, numbers in [("a", range(40)), ("b", range(40, 80))]:
        files |= write(f"set/{label}/cam{{group}}_{{serial}}.png", range(2), numbers)
    dataset = load()
    assert (len(found_sets(dataset)), dataset.test.leaked.sum()) == (len(files), 0)


def test_patients_that_are_too_few_to_hold_out_are_leaked():
    files = write("set/{label}/p{group}_{serial}.png", range(3), range(40))
    test = load().test
    assert test.leaked.tolist() == [
        files[str(Path(name).resolve().relative_to(Path.cwd()))] != 1
        for name in test.names(slice(None))
    ]


def test_numbered_frames_are_cut_where_the_film_changes():
    films = {}
    for film in range(20):
        scene = 0.5 * noise(film, 1, 64) + 0.5 * noise([film, 1], 10, 64)
        for frame in range(8):
            name = f"set/{'ab'[film % 2]}/{8 * film + frame}.png"
            save(name, scene[:24, 5 * frame :][:, :24])
            films[name] = film
    found = found_sets(load(allow_leaks=["near_copies"]))
    assert len(found) >= 12
    assert all(any(film <= unit for unit in found) for film in sets(films, films.values()))


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_neighbouring_rows_of_an_array_are_groups_if_they_look_alike(is_shuffled):
    patients = np.arange(20).repeat(8)
    if is_shuffled:
        np.random.default_rng(0).shuffle(patients)
    slices = [0.8 * noise(p, 4, 16) + 0.2 * noise([i, 1], 8, 16) for i, p in enumerate(patients)]
    np.savez("scans.npz", x=np.array(slices, np.uint8), y=patients % 2)
    dataset = load("scans.npz", allow_leaks=["near_copies"])
    shared = set(patients[dataset.train.rows]) & set(patients[dataset.test.rows])
    assert bool(shared) == is_shuffled
    assert any("by their order" in line for line in dataset.notices) != is_shuffled


@pytest.mark.parametrize("source", [{}, {"group_pattern": "p[0-9]+"}])
def test_a_trained_group_is_leaked_in_a_given_test_part(source):
    write("set/train/{label}/p{group}_{number}.png", range(20))
    write("set/test/{label}/p{group}_{number}.png", range(14, 30), range(5, 8))
    test = load({"inputs": "set", **source}).test
    leaked = {Path(name).name.partition("_")[0] for name in test.names(test.leaked)}
    assert (leaked, test.leaked.sum()) == ({f"p{group}" for group in range(14, 20)}, 18)


def test_a_single_trained_group_is_leaked_in_a_given_test_part():
    write("set/train/{label}/p{group}_{number}.png", range(20))
    write("set/test/{label}/p{group}_{number}.png", range(19, 30), range(5, 8))
    test = load().test
    assert [Path(name).stem for name in test.names(test.leaked)] == ["p19_5", "p19_6", "p19_7"]


def test_numbers_that_start_again_in_the_test_part_are_no_leak():
    write("set/train/{label}/p{group}_{number}.png", range(20))
    write("set/test/{label}/p{group}_{number}.png", range(20), draw=lambda g, n: patch(g + 100, n))
    assert not load().test.leaked.any()


@pytest.mark.parametrize("source", [{}, {"group_pattern": "p[0-9]+"}])
def test_a_later_evaluation_knows_the_trained_groups(source):
    write("set/{label}/p{group}_{number}.png", range(24))
    config = {
        "data": {"train": {"inputs": "set", **source}},
        "network": {"layers": MLP},
        "training": {"epochs": 1},
    }
    Path("net.json").write_text(json.dumps(config | {"task": "classification"}))
    trained = {
        Path(name).name.partition("_")[0]
        for name in load(**config["data"]).train.names(slice(None))
    }
    cnnctl.train("net.json", out="run")
    assert cnnctl.load("run").evaluate()["leaked"] == 0
    shutil.rmtree("set")
    write("new/{label}/p{group}_{number}.png", range(30), [7])
    assert cnnctl.load("run").evaluate("new")["leaked"] == len(trained)


def test_the_column_of_groups_holds_for_other_tables_too():
    for name, patients in [("train.csv", range(20)), ("test.csv", range(15, 25))]:
        rng = np.random.default_rng(len(patients))
        rows = [f"p{each},{rng.random()},{'ab'[each % 2]}\n" for each in 3 * list(patients)]
        Path(name).write_text("patient,x,y\n" + "".join(rows))
    data = {"train": {"inputs": "train.csv", "target": "y", "group": "patient"}, "test": "test.csv"}
    config = {"data": data, "network": {"layers": MLP}, "training": {"epochs": 1}}
    Path("net.json").write_text(json.dumps(config | {"task": "classification"}))
    cnnctl.train("net.json", out="run")
    shutil.copy("test.csv", "later.csv")
    model = cnnctl.load("run")
    assert model.evaluate()["leaked"] == model.evaluate("later.csv")["leaked"] == 15
    assert (
        load_dataset(
            DataConfig.model_validate(data), task_named("classification").targets
        ).test.leaked.sum()
        == 15
    )


def part(number, crack=False):
    """The same pattern each time, under a fine grain of its own."""
    pixels = 0.8 * noise(0, 12, 192) + 0.2 * noise([number, 1], 96, 192)
    picture = Image.fromarray(pixels.astype(np.uint8))
    if crack:
        ImageDraw.Draw(picture).line((60, 50, 90, 95), fill=0, width=2)
    return np.asarray(picture)


def test_parts_that_are_alike_are_neither_leaked_nor_copies():
    for number in range(4):
        save(f"set/train/{'ab'[number % 2]}/{number}.png", part(number))
    save("set/test/a/other.png", part(9))
    save("set/test/a/turned.jpg", np.rot90(part(0)))
    save("set/test/b/cracked.png", part(2, crack=True))
    dataset = load()
    assert len(set(dataset.train.group_ids) | set(dataset.test.group_ids)) == 1
    assert dataset.test.leaked.tolist() == [False, True, True]
    assert np.isin(dataset.copies["test"], dataset.copies["train"]).tolist() == [False, True, False]
