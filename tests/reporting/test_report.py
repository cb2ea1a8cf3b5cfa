import base64
import csv
import io
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.core.files import allowed_name
from cnnctl.reporting.run import draw_run
from cnnctl.tasks import task_named
from cnnctl.tasks.base import Task
from tests.browsers import visiting
from tests.pretrained import write_timm_folder
from tests.project import DROPOUT_NET, MLP, blobs, pictures

MARKUP = ["<script>alert(1)<x>", '"><img src=x>', "{{ 7 * 7 }} & co", "&lt;", "猫", "قميص"]
ODD_LABELS, ODD_RUN = list(map(allowed_name, MARKUP)), allowed_name("<i>run")


class Page(HTMLParser):
    def __init__(self, path="run/report.html"):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def each(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def thumbnails(self):
        """The name and the pixels of each."""
        return [
            (image["alt"], np.asarray(Image.open(io.BytesIO(base64.b64decode(image["src"][22:])))))
            for image in self.each("img")
            if image.get("class") != "curves"
        ]


@pytest.fixture
def project(project, monkeypatch):
    """With reports, but with a dot for the curves, which are slow to draw."""
    monkeypatch.setattr("cnnctl.api.train.draw_run", draw_run)
    dot = Image.new("L", (1, 1))
    monkeypatch.setattr("cnnctl.reporting.curves.draw_curves", lambda path, *_: dot.save(path))
    return project


def write_photos(labels):
    for index, image in enumerate(pictures(60)[0]):
        folder = Path("photos", labels[index % len(labels)])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / allowed_name(f"<b>{index}.png"))


def test_the_page_stands_alone_and_the_users_text_stays_text(project):
    write_photos(ODD_LABELS)
    project.config(layers=DROPOUT_NET, data={"train": "photos"})
    project.train(out=ODD_RUN)
    page, scores = Page(f"{ODD_RUN}/report.html"), project.json("evaluate", ODD_RUN)
    assert set(ODD_LABELS) <= set(page.texts) and ODD_RUN in page.texts
    assert not {"script", "link", "a", "b", "i", "x"} & {tag for tag, _ in page.tags}
    assert all(image["src"].startswith("data:image/") for image in page.each("img"))
    low, high = scores["accuracy_interval"]
    wrong = scores["samples"] - np.trace(scores["confusion"])
    assert f"{scores['accuracy']:.2%} test accuracy The model is wrong on {wrong} of" in page.text
    assert f"95% interval {low:.2%} to {high:.2%}" in page.text
    assert f"baseline {scores['baseline_accuracy']:.2%}" in page.text
    for each, counts in zip(scores["classes"], scores["confusion"], strict=True):
        assert " ".join(map(str, [each["label"], *counts])) in page.text
    assert "training samples per class" in page.text and '"batch_size": 16' in page.text


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_mistakes_are_the_most_confident_with_their_own_pictures(project, is_pretrained):
    write_photos("abc")
    project.config(layers=DROPOUT_NET, data={"train": "photos", "test": "photos"}, epochs=1)
    backbone = is_pretrained and {"pretrained": write_timm_folder("timm", side=8)}
    project.train(*[f"network={json.dumps(backbone)}"] * is_pretrained)
    rows = csv.DictReader(io.StringIO(project.run("predict", "run", "photos").stdout))
    wrong = {
        row["input"]: float(row["confidence"])
        for row in rows
        if Path(row["input"]).parent.name != row["label"]
    }
    page = Page()
    assert f"wrong on {len(wrong)} of 60" in page.text
    shown = [wrong[name] for name, _ in page.thumbnails()]
    assert shown and shown == pytest.approx(sorted(wrong.values(), reverse=True)[:24], abs=1e-5)
    for name, pixels in page.thumbnails():
        np.testing.assert_equal(np.atleast_3d(pixels)[..., 0], np.asarray(Image.open(name)))


@pytest.mark.parametrize(("classes", "is_drawn"), [(100, True), (1200, False)])
def test_many_classes(project, classes, is_drawn):
    project.config(blobs(5 * classes, classes), epochs=1, batch_size=500)
    project.train()
    page = Page()
    assert bool(page.each("rect")) == is_drawn and len(page.each("td")) < 4000
    assert "Commonest confusions" in page.text and "worst first" in page.text


def test_regression_shows_each_sample_in_the_targets_units(project):
    x, _ = blobs()
    y = x * [100, 0.01] + [5000, 0]
    project.config((x, y), task="regression")
    result = project.train()
    page, errors = Page(), (cnnctl.load("run").predict(x) - y) / y.std(axis=0)
    assert len(page.each("circle")) == 4 * result["test"]["samples"]
    low, _, high = page.text.partition("95% interval ")[2].split()[:3]
    assert float(low) < result["test"]["rmse"] < float(high.rstrip(","))
    rows = [int(text[4:]) for text in page.texts if text.startswith("row ")]
    assert f"row {rows[0]} {y[rows[0], 0]:,.0f}," in page.text
    assert " ".join(f"{value:.6g}" for value in x[rows[0]]) in page.text
    assert f"These are 24 of {result['test']['samples']}; held_out.csv" in page.text
    error = project.json("evaluate", "run")["targets"][0]["mae"]
    stated = page.text.partition("target_0 is typically off by ")[2].split()[0]
    assert float(stated.rstrip(",")) == pytest.approx(error, rel=0.05)
    assert np.square(errors[rows[0]]).sum() > np.square(errors[rows[-1]]).sum()


@pytest.mark.parametrize("shape", [(8, 8), (64,), (32, 2), (4, 4, 4)], ids=str)
def test_an_autoencoder_shows_its_worst_reconstructions(project, shape):
    x = pictures()[0].reshape(-1, *shape)
    project.config((x, None), MLP, "autoencoder", {"train_rate": 1.0})
    project.train()
    page, worst = Page(), cnnctl.load("run").anomaly_scores(x).argmax()
    names = [name for name, _ in page.thumbnails()]
    assert len(names) == 32 and names[16:18] == [f"row {worst}"] * 2
    assert "flatters the model" in page.text


def test_multilabel_lists_the_labels_of_a_mistake(project):
    x, y = blobs(spread=2)
    project.config((x, np.array(["a;b", "b", "b"])[y]), task="multilabel")
    project.train()
    text = Page().text
    assert "the commonest answer" in text and " a, b b " in text


def test_folds_give_the_headline(project):
    project.config(blobs(spread=2), data={"folds": 3})
    accuracy = project.train()["folds"]["mean"]["accuracy"]
    assert f"{accuracy:.2%} cross-validated accuracy" in Page().text
    assert "is a typical one. The model is wrong on" in Page().text
    assert "test accuracy" in Page("run/fold-1/report.html").text


def test_a_task_with_no_sections_of_its_own_gets_a_report(project, monkeypatch):
    monkeypatch.setattr(type(task_named("regression")), "report", Task.report)
    x, _ = blobs()
    project.config((x, x[:, 0]), task="regression")
    text = project.run("train", "net.json", "--out", "run").stdout
    assert str(Path("run/held_out.csv")) in text
    assert "test RMSE" in Page().text and "sample error 0 1" in Page().text
    assert project.run("evaluate", "run").stdout.startswith("RMSE")


@pytest.mark.parametrize("separation", [0, 1.5])
def test_with_a_recall_threshold_the_baseline_is_judged_by_precision(project, separation):
    random = np.random.default_rng(0)
    y = (np.arange(3000) % 5 == 0).astype(int)
    x = random.normal(size=(3000, 3)) + [separation, 0, 0] * y[:, None]
    data = {"positive": "1", "validation_rate": 0.2}
    project.config((x, y), data=data, epochs=2, batch_size=100, threshold={"recall": 0.95})
    scores, text = project.train()["test"], Page().text
    assert scores["accuracy"] < scores["baseline_accuracy"] and "By accuracy" not in text
    assert scores["baseline_precision"] == pytest.approx(0.2, abs=0.01)
    assert ("By precision, this model is no better than the baseline" in text) == (separation == 0)


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("separation", [0, 1.5])
def test_with_a_miss_cost_the_baseline_is_judged_by_cost(project, separation, folds):
    random = np.random.default_rng(0)
    y = (np.arange(3000) % 5 == 0).astype(int)
    x = random.normal(size=(3000, 3)) + [separation, 0, 0] * y[:, None]
    data = {"positive": "1", "validation_rate": 0.2, "folds": folds}
    project.config((x, y), data=data, epochs=2, batch_size=100, threshold={"miss_cost": 10})
    result, text = project.train(), Page().text
    scores = result["test"] or result["folds"]["scores"][0]
    assert scores["accuracy"] < scores["baseline_accuracy"] and "By accuracy" not in text
    assert scores["baseline_cost"] == pytest.approx(0.8, abs=0.01)
    assert ("By cost, this model is no better than the baseline" in text) == (separation == 0)


def test_each_threshold_in_the_table_gives_its_misses_and_false_alarms(project):
    project.config(blobs(classes=2, spread=3), data={"positive": "1"}, epochs=2)
    project.train()
    text = Page().text
    rows = re.findall(r"(0\.[\d.e-]+) (\d+) of \d+ (\d+)( in use)?", text)
    assert len(rows) > 2 and rows[-1][1] == "0"
    for threshold, misses, alarms, is_used in rows:
        (_, false), (missed, _) = project.json("evaluate", "run", "--threshold", threshold)[
            "confusion"
        ]
        assert (missed, false) == (int(misses), int(alarms))
        assert not is_used or (f"It misses {missed} of" in text and f"takes {false} of" in text)


def test_a_fit_of_one_step_has_no_curves(project):
    write_photos("ab")
    project.config(layers=DROPOUT_NET, data={"train": "photos"}, epochs=1, batch_size=60)
    project.train()
    assert "Curves" not in Page().text and not Path("run/curves.png").exists()


def test_the_page_fits_a_phone_and_a_mistake_can_be_enlarged(project, browser):
    write_photos([f"{'Solanum_lycopersicum_' * 2}{kind}_{'blight' * 4}" for kind in "abc"])
    project.config(layers=DROPOUT_NET, data={"train": "photos"}, epochs=1)
    project.train()
    with visiting(browser, Path("run/report.html").resolve().as_uri()) as page:
        assert len(set(page.locator(".turned").all_inner_texts())) == 3
        picture = page.locator(".gallery img").first
        small = picture.bounding_box()["width"]
        picture.click()
        assert picture.bounding_box()["width"] > 1.9 * small
