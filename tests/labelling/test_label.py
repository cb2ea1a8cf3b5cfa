"""`label` as a script uses it: the queue, the file, the test split, the review and the guards."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.inference.forward import ForwardPass
from cnnctl.labelling import features, random_picks
from cnnctl.network.pretrained.backbone import open_backbone
from tests.labelling.photos import labelling, on_disk, write_config, write_photos
from tests.pretrained import write_dinov2_folder


def held_out():
    return {name for name, split in on_disk("split").items() if split == "test"}


def test_the_queue_teaches_the_classes_and_only_answers_are_labels():
    truth = write_photos()
    before = {name: Path(name).read_bytes() for name in truth}
    with labelling() as client:
        unknown = {"label": None, "suggested": None, "confidence": None}
        assert client.items() == {name: {"input": name, **unknown} for name in truth}
        groups = [section["items"] for section in client.get("/groups")["sections"]]
        assert all(len({truth[item["input"]] for item in group}) == 1 for group in groups)
        client.answer(truth, 3)
        assert {name: item["suggested"] for name, item in client.items().items()} == truth
        saved = on_disk()
        assert len(saved) == 15 and saved.items() <= truth.items()
        (sure,) = client.get("/sure")["sections"]
        assert {truth[item["input"]] for item in sure["items"]} == {sure["label"]}
        assert all(random_picks.lot(item["input"]) > 0.2 for item in sure["items"])
        assert (status := client.get("/status"))["right"] == status["judged"] > 0
        client.save({(name := min(saved)): None})
        assert name not in on_disk() and name in client.queue(60)
    assert {name: Path(name).read_bytes() for name in truth} == before


def test_a_backbone_runs_once_and_later_pictures_join_the_embedding(monkeypatch):
    truth, backbone = write_photos(), open_backbone(write_dinov2_folder("backbone"))
    monkeypatch.setattr(features, "backbones_at_hand", lambda *arguments: [backbone])
    monkeypatch.setattr(features, "MAX_SAMPLE", 40)
    with labelling() as client:
        client.answer(truth, 3)
    monkeypatch.delattr(ForwardPass, "batches")
    with labelling() as client:
        assert {name: item["suggested"] for name, item in client.items().items()} == truth


def test_the_estimate_does_not_see_the_labels_that_it_is_judged_by():
    names, random = write_photos(), np.random.default_rng(0)
    with labelling() as client:
        client.save({name: random.choice(list("abcdef")) for name in names})
        assert (status := client.get("/status"))["right"] < status["judged"] / 2


def test_the_estimate_is_for_the_pictures_that_are_left():
    truth, random = write_photos(90), np.random.default_rng(0)
    for name in (hard := list(truth)[:45]):
        Image.fromarray(random.integers(50, 100, (16, 16, 3), np.uint8)).save(name)
    with labelling() as client:
        client.save({name: truth[name] for name in (*hard, *random_picks.candidates(truth))})
        assert (status := client.get("/status"))["right"] == status["judged"] > 0
        client.save(truth)
        assert (status := client.get("/status"))["right"] < status["judged"]


def test_only_the_start_of_the_random_order_is_tested_on(project):
    truth = {name: f"={label}" for name, label in write_photos(90).items()}
    order = random_picks.candidates(truth)
    options = ("--backbone", "none", "--effort", "quick", "--threads", "1")
    with labelling() as client:
        client.save({name: truth[name] for name in truth.keys() - set(order)})
        client.save({order[3]: truth[order[3]]})
        assert not held_out()
        printed = project.run("init", "labels.csv", "-o", "untested.json", *options).output
        assert "=red" in printed and "'=red" not in printed
        assert json.loads(Path("untested.json").read_text())["data"]["train_rate"] == 1
        assert set(client.get("/items")["without_hint"]) == set(order) - {order[3]}
        assert client.get("/queue?count=4")["without_hint"][:2] == order[:2]
        client.save({order[0]: truth[order[0]], order[2]: truth[order[2]]}, skipped=[order[1]])
        assert held_out() == {order[0], order[2], order[3]} and order[1] not in client.queue(90)
    with labelling() as client:
        client.save({order[4]: "rare", order[5]: truth[order[5]]})
        assert held_out() == {order[0], order[2], order[3], order[5]}


def test_init_tries_a_backbone_on_labelled_photos(project, monkeypatch):
    truth, backbone = write_photos(30), write_dinov2_folder("backbone")
    monkeypatch.setattr("cnnctl.tasks.recipes.backbones.BACKBONES", (backbone,))
    monkeypatch.setattr("cnnctl.tasks.recipes.backbones.PHOTO_SIDE", 16)
    with labelling() as client:
        client.answer(truth, 4)
    project.run("init", "labels.csv", "--effort", "quick", "--threads", "1")
    assert "pretrained" in json.loads(Path("config.json").read_text())["network"]


@pytest.mark.parametrize("keys", [{}, {"split_column": "split"}])
def test_a_threshold_is_chosen_on_the_training_rows_of_the_labels(project, keys):
    truth = write_photos(45)
    with labelling() as client:
        client.save({name: "red" if label == "red" else "other" for name, label in truth.items()})
    config = {
        "task": "classification",
        "data": {"train": {"inputs": "labels.csv", **keys}, "positive": "red"},
        "network": {"layers": [{"type": "dense"}]},
        "training": {"epochs": 1, "threshold": {"miss_cost": 3}},
    }
    result = cnnctl.train(config, out="run", threads=1)
    assert result.test["samples"] == len(held_out()) > 0 < result.validation["samples"]


def test_it_goes_on_from_a_spreadsheets_file_and_takes_in_new_photos():
    truth = write_photos(12)
    lines = ["image;note;label;split", "photos\\0.png;é;red;val", "1.png;;green;", "gone.png;;red;"]
    Path("labels.csv").write_text("\r\n".join(lines), "cp1252")
    with labelling() as client:
        items = client.items()
        assert len(items) == len(truth) + 1 and items["1.png"]["label"] == "green"
        client.save({"photos\\0.png": None, "photos/2.png": "=1+1"})
        assert client.items()["photos/2.png"]["label"] == "=1+1"
    lines[1] = "photos\\0.png;é;;val"
    assert Path("labels.csv").read_text("utf-8").splitlines() == [*lines, "photos/2.png;;'=1+1;"]
    write_photos(1, 12)
    with labelling() as client:
        items = client.items()
        assert "photos/12.png" in items and items["photos/2.png"]["label"] == "=1+1"


def test_edits_by_others_are_kept_and_a_failed_write_saves_nothing(monkeypatch):
    write_photos(6)
    with labelling() as client:
        client.save({"photos/0.png": "red"})
        with pytest.raises(cnnctl.InputError, match="in use by another"), labelling():
            pass
        Path("labels.csv").write_text("image,label\nphotos/1.png,lime\n")
        client.save({"photos/2.png": "blue"})
        assert on_disk() == {"photos/1.png": "lime", "photos/2.png": "blue"}
        assert client.get("/status")["lost"] == {"photos/0.png": "red"}
        Path("labels.csv").write_text(text := "image,label\nphotos/1.png,a\nphotos/1.png,b\n")
        assert "row 3" in client.send({"photos/3.png": "red"}).json["error"]
        assert Path("labels.csv").read_text() == text
        Path("labels.csv").write_text("image,label\n")
        monkeypatch.setattr("os.fsync", lambda _: Path("no/such/file").read_bytes())
        assert "cannot be written" in client.send({"photos/3.png": "red"}).json["error"]
        assert not on_disk() and not client.items()["photos/3.png"]["label"]


def test_every_format_is_shown_upright_and_unreadable_files_are_never_asked():
    pillow_heif = pytest.importorskip("pillow_heif")
    wide, exif = Image.new("RGB", (40, 20), "red"), Image.Exif()
    exif[0x0112] = 6
    wide.save("=turned.jpg", exif=exif)
    pillow_heif.from_pillow(wide).save("phone.heic")
    Image.fromarray(np.arange(800, dtype=np.uint16).reshape(20, 40)).save("deep é.tif")
    Path("broken.png").write_text("no picture")
    sizes = {"./%3Dturned.jpg": (20, 40), "phone.heic": (40, 20), "deep%20%C3%A9.tif": (40, 20)}
    with labelling(".") as client:
        for name, size in sizes.items():
            shown = Image.open(io.BytesIO(client.call("GET", f"/picture?input={name}").body))
            assert shown.size == size and np.asarray(shown).max() > 200
        assert sorted(client.queue()) == ["./=turned.jpg", "deep é.tif", "phone.heic"]
        assert "broken.png" in client.get("/status")["notices"][-1]
        assert client.send({"broken.png": "red"}).status == 422


def test_only_its_own_page_and_only_its_own_pictures():
    write_photos(3)
    write_photos(1, pattern="private.png")
    with labelling() as client:
        for headers in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
            {"Host": "other.example"},
        ):
            assert client.send({"photos/0.png": "red"}, headers).status == 403
            assert client.call("GET", "/picture?input=photos/0.png", None, headers).status == 403
        for name in ("private.png", "photos/../private.png"):
            assert client.call("GET", f"/picture?input={name}").status == 404
            assert client.send({"photos/0.png": "red", name: "red"}).status == 422
        for label in ("", " ", "NA", "a\nb", "\ud800", 7, "x" * 201):
            assert client.send({"photos/0.png": label}).status == 422
        for body in ("", "[]", '{"labels": []}', '{"labels": {}, "skipped": 1}', "[" * 5000):
            assert client.call("POST", "/labels", body).status == 400
        assert client.call("GET", "/queue?count=-1").status == 400
        assert not Path("labels.csv").exists()
        assert client.send({"photos/0.png": "red"}, {"Origin": client.url}).status == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["empty"], "holds no pictures"),
        (["broken"], "no other picture can be read"),
        (["other.csv"], "name the file of labels with -o"),
        (["broken", "-o", "other.csv"], "must have the columns image and label"),
        (["broken", "--classes", "a,NA"], "--classes: found 'NA'"),
        (["net.json"], "only picture files with one class each"),
    ],
)
def test_refusals(project, arguments, message):
    project.config()
    for folder in ("empty", "broken"):
        Path(folder).mkdir()
    for file in ("broken/a.png", "other.csv"):
        Path(file).write_text("a,b\n1,2\n")
    assert message in project.refusal("label", *arguments, "--port", "0")
    assert not list(Path().glob(".*.lock")) and not Path("labels.csv").exists()


def test_a_review_asks_audits_suspects_first_and_keeps_the_split(project):
    truth = write_photos(45, pattern="data/train/{label}/{index}.png")
    tested = write_photos(6, 45, "data/test/{label}/{index}.png")
    Path("data/train/red/0.png").rename(wrong := "data/train/blue/0.png")
    Path(copy := "data/train/red/copy.png").write_bytes(Path("data/train/red/3.png").read_bytes())
    audit = project.json("audit", write_config(), "--threads=1")
    assert audit["review"] == "cnnctl label net.json"
    with labelling("net.json") as client:
        first = client.get("/queue")["items"][0]
        assert [first["input"], first["label"], first["suggested"]] == [wrong, "blue", "red"]
        (copies,) = client.get("/copies")["sections"]
        assert {item["input"] for item in copies["items"]} == {copy, "data/train/red/3.png"}
        client.save({wrong: "red"})
        assert wrong not in client.queue(99)
    assert on_disk()[wrong] == "red" and len(on_disk()) == len(truth) + 7
    assert held_out() == set(tested)
    Path("more.csv").write_text("image,label\nother.png,red\n")
    assert "none of the config's" in project.refusal(
        "label", "net.json", "-o", "more.csv", "--port=0"
    )
