import csv
import io
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.backends.select import select_backend
from cnnctl.inference.predictor import Predictor
from cnnctl.runs.model_file import load_model
from tests.project import (
    CONV,
    DROPOUT_NET,
    MLP,
    arrays,
    blobs,
    pictures,
    rewrite,
    send,
    slashed,
    wait_for,
)

SPOILERS = (np.nan, np.inf, -np.inf, 1e39, 1e6, -1e6)


def table(result):
    return list(csv.reader(io.StringIO(result.stdout)))


@pytest.fixture
def points(project):
    x, y = blobs()
    project.config((x, np.array([10, 2, -1])[y]))
    project.train()
    np.save("x.npy", x)
    return x


def test_rows_hold_the_users_labels_and_the_networks_probabilities(project, points):
    header, *rows = table(project.run("predict", "run/model.npz", "x.npy", "--probabilities"))
    assert header == ["input", "label", "confidence", "-1", "2", "10", "unfamiliar"]
    assert [row[:2] for row in rows[:3]] == [["0", "10"], ["1", "2"], ["2", "-1"]]
    weights, preprocessing = (
        arrays("run/model.npz"),
        load_model(Path("run")).spec.preprocessing,
    )
    hidden = preprocessing.normalize(points) @ weights["layers.0.weight"] + weights["layers.0.bias"]
    odds = np.exp(np.maximum(hidden, 0) @ weights["layers.1.weight"] + weights["layers.1.bias"])
    expected = odds / odds.sum(axis=1, keepdims=True)
    numbers = np.array([row[2:-1] for row in rows], float)
    np.testing.assert_allclose(numbers[:, 1:], expected, atol=1e-5)
    np.testing.assert_allclose(numbers[:, 0], expected.max(axis=1), atol=1e-5)


def test_every_kind_of_output_says_the_same_at_any_batch_size(project, points):
    printed = project.run("predict", "run", "x.npy")
    project.run("predict", "run", "x.npy", "-o", "out.csv")
    assert Path("out.csv").read_text() == printed.stdout
    project.run("predict", "run", "x.npy", "-o", "out.npy", "--max-memory", "1")
    saved = np.load("out.npy")
    assert saved.dtype == np.float32
    np.testing.assert_allclose(saved, cnnctl.load("run").predict(points), atol=1e-6)
    rows = project.json("predict", "run", "x.npy", "--max-memory", "10kB")["predictions"]
    assert [row["label"] for row in rows] == [row[1] for row in table(printed)[1:]]


def test_a_batch_stays_within_its_memory(project):
    project.config(pictures(), [CONV | {"filters": 64}, {"type": "dense"}], epochs=1)
    project.train()
    predictor = Predictor(load_model(Path("run")), select_backend("reference"))
    one_map = 8 * 8 * 64 * 4
    assert predictor.forward.rows_within(1, 0) == 1
    assert 1 < predictor.forward.rows_within(100 * one_map, 0) < 100
    assert predictor.forward.rows_within(10**9, 10**8) < 10


def test_labels_that_look_like_formulas_stay_text(project):
    x, y = blobs()
    project.config((x, np.array(["=1+1", 'a,"b"', "label"])[y]))
    project.train()
    header, *rows = table(project.run("predict", "run", "data.npz", "--probabilities"))
    assert [row[1] for row in rows[:3]] == ["'=1+1", 'a,"b"', "label"]
    assert len(set(header)) == 7 and not any(name.startswith("=") for name in header)


def test_any_id_stays_one_cell_of_text(project):
    Path("t.csv").write_text("x,kind\n" + "1.5,a\n2.5,b\n" * 5)
    config = {"data": {"train": {"inputs": "t.csv", "target": -1}}, "training": {"epochs": 1}}
    cnnctl.train({**config, "network": {"layers": [{"type": "dense"}]}}, "run")
    ids = ["%s", "-5", "@a", "b\nc", "d\re", 'f,"g"', "é"]
    with Path("new.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "x"), *((name, 2) for name in ids)])
    project.run("predict", "run", "new.csv", "--id", "id", "-o", "out.csv")
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["input", *ids[:2], "'@a", *ids[3:]]
    answers = project.json("predict", "run", "new.csv", "--id", "id")
    assert [row["input"] for row in answers["predictions"]] == ids


def test_a_large_target_keeps_its_digits(project):
    x = blobs()[0]
    project.config((x, 1.7e9 + x[:, 0]), task="regression", epochs=20)
    project.train()
    header, *rows = table(project.run("predict", "run", "data.npz"))
    assert header == ["input", "target", "unfamiliar"]
    np.testing.assert_allclose([float(row[1]) - 1.7e9 for row in rows], x[:, 0], atol=0.3)
    assert "values, not classes" in project.refusal("predict", "run", "data.npz", "--probabilities")


def test_an_autoencoders_errors_average_to_its_loss(project):
    project.config((pictures()[0], None), MLP, "autoencoder")
    project.train()
    header, *rows = table(project.run("predict", "run", "data.npz"))
    loss = project.json("evaluate", "run", "data.npz")["loss"]
    assert header == ["input", "error"]
    assert np.mean([float(row[1]) for row in rows]) == pytest.approx(loss, rel=1e-5)


def test_one_bad_image_is_reported_and_the_rest_are_answered(project):
    images, labels = pictures()
    project.config((images, labels), DROPOUT_NET)
    project.train()
    Path("new").mkdir()
    Image.fromarray(images[0]).save("new/2.png")
    Image.fromarray(images[1]).save("new/10.png")
    Path("new/3.png").write_text("not a picture")
    result = project.run("predict", "run", "new", code=2)
    assert [slashed(" ".join(row[:2])) for row in table(result)[1:]] == [
        "new/2.png 0",
        "new/10.png 1",
    ]
    assert "new/3.png" in slashed(result.stderr)
    with pytest.raises(cnnctl.InputError, match=r"3\.png"):
        cnnctl.load("run").predict("new")
    np.save("floats.npy", images / 255)
    message = project.refusal("predict", "run", "floats.npy", "-o", "out.csv")
    assert "0–1" in message and "0–255" in message and not Path("out.csv").exists()


def test_inputs_that_overflow_get_no_label(project, points):
    weights = arrays("run/model.npz")
    rewrite("run/model.npz", **{name: array * 1e15 for name, array in weights.items()})
    np.save("huge.npy", np.array([[0, 0], [1e12, -1e12]]))
    assert "input 1" in project.refusal("predict", "run", "huge.npy")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-o", "x.npy"], "is also an input"),
        (["-o", "out.txt"], "name a .csv or .npy"),
        (["-o", "nowhere/out.csv"], "does not exist"),
        (["--max-memory", "lots"], "such as 64MB"),
        (["--threads", "0"], "--threads"),
    ],
)
def test_bad_options_are_refused(project, points, options, expected):
    assert expected in project.refusal("predict", "run", "x.npy", *options)


def test_evaluate_gives_details_that_agree_with_the_predictions(project):
    x, y = blobs(200, 2, spread=2)
    project.config((x, y))
    project.train()
    np.save("x.npy", x[:-1])
    np.save("y.npy", y[:-1])
    scores = project.json("evaluate", "run", "x.npy", "--targets", "y.npy")
    probabilities, y = cnnctl.load("run").predict(x[:-1])[:, 1], y[:-1]
    chosen = probabilities > 0.5
    (_, false_alarms), (misses, hits) = scores["confusion"]
    assert (hits, false_alarms) == (chosen[y == 1].sum(), chosen[y == 0].sum())
    assert scores["precision"] == pytest.approx(hits / (hits + false_alarms))
    assert scores["f1"] == pytest.approx(2 * hits / (2 * hits + false_alarms + misses))
    pairs = probabilities[y == 1, None] > probabilities[y == 0]
    assert scores["roc_auc"] == pytest.approx(pairs.mean())
    assert scores["baseline_accuracy"] == pytest.approx(100 / 199)
    text = project.run("evaluate", "run").stdout
    assert all(part in text for part in ("95% interval", "ROC AUC", "positive class is 1", "Conf"))
    project.config(blobs(200, 2, seed=1))
    assert "has changed" in project.refusal("evaluate", "run")


def test_python_takes_one_override_alone_and_numbers_held_as_objects(project):
    project.config()
    result = cnnctl.train("net.json", overrides="training.epochs=1")
    model = cnnctl.load(result.model)
    assert result.epochs == 1
    mixed = np.array([[0.5, True]], object)
    np.testing.assert_array_equal(model.predict(mixed), model.predict([[0.5, 1.0]]))
    with pytest.raises(cnnctl.InputError, match="array of numbers"):
        model.predict({"x": 1})


def test_sigterm_leaves_no_part_of_the_output(project, points):
    np.save("many.npy", np.tile(points, (5000, 1)))
    process = project.start("predict", "run", "many.npy", "-o", "out.csv", "--max-memory", "1")
    wait_for(lambda: any(Path().glob(".out.csv*")))
    send(process, signal.SIGTERM)
    assert process.wait() == 143
    assert not any(Path().glob("*out.csv*"))


def test_an_empty_path_is_not_the_working_directory(project, points):
    assert "path is empty" in project.refusal("predict", "run", "")
    assert "path is empty" in project.refusal("train", "net.json", "--out", "")


def answer_and_notices(model, inputs):
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        try:
            answer = model.predict(inputs).tolist()
        except cnnctl.InputError as error:
            answer = error.message
    return answer, [str(each.message).partition(": ")[2] for each in notices]


@pytest.mark.parametrize("samples", [blobs(), (pictures()[0][..., None], pictures()[1])])
def test_an_array_gets_the_answers_notices_and_refusals_of_its_file(project, samples):
    project.config(samples)
    project.train()
    model, x = cnnctl.load("run"), samples[0][:6]
    spoilt = [np.where(np.arange(x.size).reshape(x.shape) == 3, bad, x) for bad in SPOILERS]
    kinds = [x.astype(kind) for kind in ("f4", "f8", ">f4", "i8")]
    scaled = [x / 255, x * 1000.0, x * 0, x - 200.0]
    shaped = [x, x[:1], x[0], x[::2], np.asfortranarray(x), x[:, :1], x[:0]]
    for array in (*spoilt, *kinds, *scaled, *shaped):
        np.save("x.npy", array)
        assert answer_and_notices(model, array) == answer_and_notices(model, "x.npy")


def test_threads_that_share_a_model_get_their_own_answers(points):
    model = cnnctl.load("run")
    batches = [points[start : start + 1 + start % 3] for start in range(100)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(model.predict, batches))
    for batch, answer in zip(batches, answers, strict=True):
        np.testing.assert_allclose(answer, model.predict(batch), atol=1e-6)
