"""The server's answers are those of `predict`, for every task and kind of input."""

import base64
import json
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from jsonschema import validate
from PIL import Image

from cnnctl.data.images import rows as picture_rows
from tests.project import CONV, blobs
from tests.scenes import scene, write_config, write_scenes
from tests.serving.client import (
    MARKUP,
    MODELS,
    PHOTO,
    as_npy,
    as_text,
    picture_in,
    serving,
    train_on_table,
)


def assert_same(served, predicted):
    assert len(served) == len(predicted)
    for found, wanted in zip(served, predicted, strict=True):
        assert list(found) == list(wanted)
        for key, value in list(wanted.items())[1:]:
            is_text = isinstance(value, str)
            assert found[key] == (value if is_text else pytest.approx(value, rel=1e-4, abs=1e-6))


def assert_described(client, inputs, query=""):
    """The OpenAPI document allows the request and the answer."""
    document = client.call("GET", "/openapi.json").json
    operation = document["paths"]["/predict"]["post"]
    for value, described in (
        ({"inputs": inputs}, operation["requestBody"]),
        (client.post(inputs, query).json, operation["responses"]["200"]),
    ):
        schema = described["content"]["application/json"]["schema"]
        validate(value, schema | {"components": document["components"]})


@pytest.mark.parametrize("name", ["photos", "tags", "deep"])
def test_pictures_as_a_body_a_form_or_base64(project, name):
    paths = sorted((MODELS / name / "data").glob("*/[0-9].[pt][ni][gf]"))
    wanted = project.json("predict", MODELS / name, *paths, "--probabilities")["predictions"]
    files = {f"é{path.name}": path.read_bytes() for path in paths}
    texts = list(map(as_text, files.values()))
    with serving(MODELS / name) as client:
        assert_same(found := client.predict(files, "probabilities=true"), wanted)
        assert [row["input"] for row in found] == list(files)
        urls = [f"data:image/png;base64,{text}" for text in texts]
        assert_same(client.predict(texts + urls, "probabilities"), wanted * 2)
        as_curl = {"Content-Type": "application/x-www-form-urlencoded"}
        alone = project.json("predict", MODELS / name, paths[0])["predictions"]
        assert client.predict(paths[0].read_bytes(), "", as_curl) == [alone[0] | {"input": "0"}]
        assert_described(client, texts, "probabilities=1")


def test_other_formats_and_heat_maps(project):
    pixels, model = scene(0, (140, 130))[0], MODELS / "photos"
    pillow_heif.from_pillow(Image.fromarray(pixels)).save("a.heic")
    for suffix in ("tif", "jpg", "webp"):
        Image.fromarray(pixels).save(f"a.{suffix}")
    paths = sorted(Path().glob("a.*"))
    wanted = project.json("predict", model, *paths)["predictions"]
    project.run("explain", model, "a.tif", "--class", "b", "-o", "heat")
    with serving(model) as client:
        assert_same(client.predict({path.name: path.read_bytes() for path in paths}), wanted)
        assert_same(client.predict([pixels.tolist()]), wanted[2:3])
        (row,) = client.predict(Path("a.tif").read_bytes(), "explain=true&class=b")
        assert_described(client, [as_text(PHOTO)], "explain=1")
        assert "use one of a, b" in client.refusal(PHOTO, "explain=true&class=c")
    drawn = Image.open("heat/a-gradcam.png")
    np.testing.assert_array_equal(picture_in(row.pop("explanation")), drawn)
    assert_same([row], wanted[2:3])


@pytest.mark.parametrize("name", ["pixels", "signals"])
def test_arrays_as_lists_or_npy(project, name):
    samples = np.load(MODELS / name / "data.npz")["x"][:5]
    np.save("x.npy", samples)
    wanted = project.json("predict", MODELS / name, "x.npy")["predictions"]
    with serving(MODELS / name) as client:
        assert_same(client.predict(samples.tolist()), wanted)
        assert_same(client.predict(as_npy(np.asfortranarray(samples))), wanted)
        assert_same(client.predict(as_npy(samples[0])), wanted[:1])
        shape = client.call("GET", "/model").json["input_shape"]
        assert_described(client, samples.reshape(5, *shape).tolist())


def test_rows_by_name_or_position(project):
    train_on_table(project)
    names = ["size", MARKUP, "day", "weight"]
    lists = [
        [0.25, "red", "2024-03-05", 20],
        [-1, MARKUP, "2025-12-31T08:30", 33.5],
        ["0.5", " RED ", "31 Jan 2024", "20"],
        [None, None, None, None],
        [float("nan"), "blue", "", 5000],
    ]
    objects = [dict(zip(names, row, strict=True)) for row in lists]
    Path("new.jsonl").write_text("\n".join(map(json.dumps, objects)), encoding="utf-8")
    wanted = project.json("predict", "run", "new.jsonl", "--probabilities")["predictions"]
    with serving("run") as client:
        assert_same(client.predict(objects, "probabilities"), wanted)
        assert_same(client.predict([[*row, "a"] for row in lists], "probabilities"), wanted)
        for row, record, answer in zip(lists, objects, wanted, strict=True):
            renamed = {"note": "x"} | {key.upper(): record[key] for key in reversed(names)}
            for each in (row, record, renamed):
                assert_same(client.predict([each], "probabilities"), [answer])
        notices = " ".join(client.post(lists[4:]).json["notices"])
        assert all(word in notices for word in ("training mean", "blue", "far outside"))
        assert "notices" not in client.post(lists[:2]).json
        assert_described(client, [objects[0], objects[3]], "probabilities=true")
        for cause, inputs in {
            "422 input 1: column 'size' holds 'big'": [lists[0], ["big", *lists[0][1:]]],
            "422 input 0: column 'day': 'soon' is no date": [objects[0] | {"day": "soon"}],
            "422 input 0: column 'size' holds a list": [objects[0] | {"size": [1]}],
            "422 input 0: column 'size' holds '1e+300'": [objects[0] | {"size": 1e300}],
            "422 inputs: has no column 'size' (did you mean 'sise'?)": [{"sise": 1}],
            "422 input 1: has 2 values; give 4": [lists[0], [1, 2]],
            "422 inputs: each input is a row": [lists[0], objects[0]],
            "413 column 'day' has a cell past": [objects[0] | {"day": "1" * 2000}],
            "415 this model takes no pictures": PHOTO,
        }.items():
            assert client.refusal(inputs).startswith(cause)


@pytest.mark.parametrize(
    ("header", "line", "row", "record"),
    [
        ("", "{0};{1};{2}", "1.25;2.5", {"1": 2.5, "0": 1.25}),
        ("a;b;y", "{0} kg;{1}%;{2}", "1.25 kg;2.5%", {"a": "1.25 kg", "b": "2.5 %"}),
        ("a;b;y", "1,{2}5;{2},25;{2}", "1,125;2,5", {"a": 1.125, "b": "2,5"}),
        ("a;y", "{0} {1} " * 16 + ";{2}", "1 2 " * 16, {"a": [1, 2] * 16}),
    ],
    ids=["no header", "units", "decimal commas", "a signal in a cell"],
)
def test_rows_of_unusual_tables(project, header, line, row, record):
    points, labels = blobs(60)
    lines = [line.format(*point, y) for point, y in zip(points.round(2), labels, strict=True)]
    Path("a.csv").write_text("\n".join([header, *lines]))
    Path("new.csv").write_text(f"{header}\n{row};0")
    source = {"inputs": "a.csv", "target": -1, "delimiter": ";"}
    project.config(task="regression", data={"train": source}, epochs=1)
    project.train()
    with serving("run") as client:
        assert_same(
            client.predict([record]), project.json("predict", "run", "new.csv")["predictions"]
        )


def test_series_of_any_length_and_with_gaps(project):
    random = np.random.default_rng(0)
    series = [random.normal(size=(8 + index % 5, 2)).round(3) for index in range(20)]
    series[1][3, 0] = np.nan
    lines = [":".join(",".join(map(str, each)) for each in one.T) for one in series]
    labelled = (f"{line}:{'ab'[index % 2]}" for index, line in enumerate(lines))
    Path("a.ts").write_text("@classLabel true a b\n@data\n" + "\n".join(labelled))
    project.config(layers=[CONV, {"type": "dense"}], data={"train": "a.ts"}, epochs=1)
    project.train()
    inputs = [np.where(np.isnan(one), None, one).tolist() for one in series]
    with serving("run") as client:
        assert_same(client.predict(inputs), project.json("predict", "run", "a.ts")["predictions"])
        assert client.refusal([inputs[0], [[1, 2, 3]] * 9]).startswith("422 input 1: ")


def test_masks_are_the_files_of_predict(project, monkeypatch):
    write_scenes(count=6)
    write_config(epochs=2)
    project.train()
    monkeypatch.setattr(picture_rows, "MAX_WHOLE_PIXELS", 1000)  # so the first counts as large
    paths = sorted(Path("set/images").iterdir())[:3]
    wanted = project.json("predict", "run", *paths, "-o", "out")["predictions"]
    with serving("run") as client:
        found = client.predict({path.name: path.read_bytes() for path in paths}, "explain")
        assert_described(client, [as_text(PHOTO)], "explain")
        assert client.refusal([[[[0, 0, 0]]]], "explain").startswith("422 explanations are drawn")
        (from_array,) = client.predict(as_npy(np.asarray(Image.open(paths[1]))))
        assert from_array["mask"] == found[1]["mask"]
    (drawn,) = project.json("explain", "run", paths[1])["explanations"]
    np.testing.assert_array_equal(picture_in(found[1]["explanation"]), Image.open(drawn["output"]))
    for row, predicted in zip(found, wanted, strict=True):
        assert base64.b64decode(row.pop("mask")) == Path(predicted.pop("mask")).read_bytes()
        assert picture_in(row.pop("explanation")).mode == "RGB"
    assert_same(found, wanted)


def test_anomalies(project):
    write_scenes(count=30, sizes=[(128, 128)])
    layers = [{"type": "mean_pool", "size": 16}, CONV, {"type": "nearest", "size": 50}]
    config = {"task": "anomaly", "data": {"train": "set/images"}, "network": {"layers": layers}}
    Path("net.json").write_text(json.dumps(config))
    project.train()
    wanted = project.json("predict", "run", path := Path("set/images/0.png"))["predictions"]
    project.run("explain", "run", path, "-o", "heat")
    with serving("run") as client:
        (row,) = client.predict(path.read_bytes(), "explain=true")
        assert_described(client, [as_text(PHOTO)], "explain")
        assert "gives values, not classes" in client.refusal(PHOTO, "probabilities=true")
    drawn = Image.open("heat/0-anomaly.png")
    np.testing.assert_array_equal(picture_in(row.pop("explanation")), drawn)
    assert_same([row], wanted)


def test_the_unfamiliar_flag_comes_through(project):
    project.config(blobs(600))
    project.train()
    np.save("x.npy", points := np.array([[2.0, 0.0], [40, 40]]))
    wanted = project.json("predict", "run", "x.npy")["predictions"]
    with serving("run") as client:
        assert_same(found := client.predict(points.tolist()), wanted)
        assert_described(client, points.tolist(), "probabilities")
    assert [row["unfamiliar"] for row in found] == [0, 1]
