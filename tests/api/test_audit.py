"""`audit` on small sets with planted faults. No real backbone can be had."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cnnctl
from cnnctl.auditing import out_of_fold, page
from cnnctl.auditing.summary import COLUMNS
from cnnctl.inference.forward import ForwardPass
from cnnctl.network.pretrained import files
from tests.pretrained import write_timm_folder
from tests.project import blobs

NETWORK = {"layers": [{"type": "dense"}]}
TINTS = {"=red": (150, 0, 0), "green": (0, 150, 0), "blue": (0, 0, 150)}


@pytest.fixture(autouse=True)
def offline(project, monkeypatch):
    monkeypatch.setattr(files, "find_here", _only_folders(files.find_here))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def _only_folders(find):
    return lambda name, file: find(name, file) if Path(name).is_absolute() else None


def configure(source, task="classification", network=NETWORK, **data):
    config = {"task": task, "data": {"train": source, **data}, "network": network}
    Path("net.json").write_text(json.dumps(config), "utf-8")


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def write_photos(count=10):
    random = np.random.default_rng(0)
    for part in ("train", "test"):
        for label, tint in TINTS.items():
            for index in range(count):
                save(
                    f"data/{part}/{label}/{index}.png", random.integers(0, 100, (32, 32, 3)) + tint
                )


def write_table(header, rows):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    Path("rows.csv").write_text("\n".join(lines), "utf-8")


def short(paths):
    return ["/".join(Path(path).parts[-3:]) for path in paths]


def likely(result):
    return result["suspect_labels"][: result["likely_wrong"]]


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path("data").rglob("*")}


def test_each_fault_of_a_folder_is_found_and_no_file_changes(project):
    write_photos()
    Path("data/test/=red/0.png").rename("data/test/green/wrong.png")
    shutil.copy("data/train/blue/1.png", "data/train/green/twin.png")
    Image.open("data/train/blue/2.png").save("data/test/blue/near.jpg", quality=95)
    Path("data/test/blue/broken.jpg").write_bytes(b"no picture")
    save("data/train/blue/blank.png", np.full((32, 32, 3), (50, 50, 200)))
    configure("data")
    before, result = snapshot(), project.json("audit", "net.json")
    assert snapshot() == before
    suspects = {short([each["input"]])[0]: each["suggested"] for each in likely(result)}
    assert suspects == {"test/green/wrong.png": "=red", "train/green/twin.png": "blue"}
    assert len(result["suspect_labels"]) == sum(result["samples"].values()) == 63
    twins, near = (
        ["train/blue/1.png", "train/green/twin.png"],
        ["train/blue/2.png", "test/blue/near.jpg"],
    )
    assert list(map(short, result["duplicates"])) == [twins, near]
    assert list(map(short, result["conflicting_duplicates"])) == [twins]
    assert list(map(short, result["duplicates_across_parts"])) == [near]
    assert short(result["unreadable"]) == ["test/blue/broken.jpg"]
    assert short(result["blank"]) == ["train/blue/blank.png"]
    assert any("no pretrained network" in remark for remark in result["remarks"])
    html = Path("audits/net/audit.html").read_text("utf-8")
    assert "wrong.png" in html and str(Path.cwd()) not in html
    assert {address[:10] for address in re.findall('src="([^"]*)"', html)} == {"data:image"}
    with Path("audits/net/audit.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert "'=red" in {row["suggested"] for row in rows}
    assert {"likely wrong label", "copy", "unreadable", "blank"} <= {row["finding"] for row in rows}


def test_offline_the_configs_backbone_serves_and_runs_once(project, monkeypatch):
    write_photos(4)
    configure("data", network={"pretrained": write_timm_folder("mine", side=32)})
    first = project.json("audit", "net.json")
    monkeypatch.setattr(ForwardPass, "_fill", None)
    assert project.json("audit", "net.json") == first and first["features"] == "mine"


@pytest.mark.parametrize("tie", ["copies", "group"])
@pytest.mark.parametrize("singly", [2500, 0], ids=["left out", "folds"])
def test_samples_of_one_group_do_not_vouch_for_each_other(project, monkeypatch, tie, singly):
    monkeypatch.setattr(out_of_fold, "FEW_SAMPLES", singly)
    x, y = blobs(90, spread=0.3)
    rows = [
        [*point, f"g{index}", label] for index, (point, label) in enumerate(zip(x, y, strict=True))
    ]
    rows += [[2.2 + index / 1000 * (tie == "group"), 0.3, "same", 1] for index in range(8)]
    write_table("a,b,who,label", rows)
    marks = {"group": "who"} if tie == "group" else {"ignore": ["who"]}
    configure({"inputs": "rows.csv", "target": "label", **marks})
    top = project.json("audit", "net.json")["suspect_labels"][:8]
    assert {each["input"] for each in top} == {f"line {line}" for line in range(92, 100)}


def test_clean_labels_are_not_called_wrong(project):
    project.config(blobs(spread=0.9))
    assert project.json("audit", "net.json")["likely_wrong"] == 0
    printed = project.run("audit", "net.json").stdout
    assert re.search("likely wrong labels +0 +(but some may hide|and .* possibly)", printed)
    assert printed.count("\nrow ") == 5 and "More labels may be wrong" in printed
    assert "cnnctl label" not in printed
    assert "Worth a second look" in Path("audits/net/audit.html").read_text("utf-8")


def test_a_table_of_numbers_with_what_train_would_refuse(project):
    x = np.random.default_rng(0).normal(size=(200, 2)).round(3)
    y = (10 * x[:, 0] + np.random.default_rng(1).normal(size=200)).round(2)
    rows = [[index, *x[index], y[index]] for index in range(200)]
    rows[5][3], rows[6][3], rows[7][3], rows[9][2] = 5000.5, y[6] + 25, "", 80
    write_table("id,a,b,y", rows)
    configure({"inputs": "rows.csv", "target": "y"}, "regression")
    result = project.json("audit", "net.json")
    wild, shifted = likely(result)
    assert (wild["input"], shifted["input"]) == ("line 7", "line 8")
    assert wild["label"] == 5000.5 and wild["suggested"] == pytest.approx(y[5], abs=4)
    (odd,) = result["odd"]
    assert odd["input"] == "line 11" and odd["reason"].startswith("b is 80")
    assert "serial number" in result["remarks"][0] and "line 9" in result["remarks"][1]


def test_text_among_numbers_is_listed_and_the_other_rows_are_checked(project):
    rows = [[*point, "ab"[index % 2], point[0]] for index, point in enumerate(blobs(60)[0])]
    write_table("a,b,kind,y", [rows[40], ["12 s", *rows[41][1:]], [*rows[42][:3], "?!"]])
    Path("rows.csv").rename("later.csv")
    rows[3][1], rows[5][3], rows[8][0] = "twelve", "high", "1e60"
    write_table("a,b,kind,y", rows[:41])
    configure({"inputs": "rows.csv", "target": "y"}, "regression", test="later.csv")
    result = project.json("audit", "net.json")
    reasons = result["unreadable_reasons"]
    assert set(reasons) == {"line 5", "line 7", "line 10", "test line 3", "test line 4"}
    assert "'b' holds 'twelve'" in reasons["line 5"] and "'y' holds 'high'" in reasons["line 7"]
    assert result["samples"] == {"train": 38, "test": 1}
    assert result["duplicates"] == [["line 42", "test line 2"]]


@pytest.mark.parametrize("order", ["C", "F"])
def test_rows_with_nan_are_listed_and_the_others_keep_their_numbers(project, order):
    x, y = blobs(60, spread=0.3)
    x, y = np.array(x, order=order), y.astype(float)
    x[2, 1], x[44, 0], y[4], y[20], x[50] = np.nan, np.inf, np.nan, (y[20] + 1) % 3, x[9]
    y[50] = y[9]
    np.savez("data.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    result = cnnctl.audit({"data": {"train": "data.npz"}, "network": NETWORK})
    faults = {"row 2": "holds NaN", "row 4": "its target is NaN", "test row 4": "holds inf"}
    assert result["unreadable_reasons"] == faults
    assert result["suspect_labels"][0]["input"] == "row 20"
    assert result["duplicates"] == [["row 9", "test row 10"]]


def test_a_wrong_flag_among_several_labels(project):
    x, y = blobs(spread=0.3)
    flags = np.column_stack([y == 0, y != 1, y == 2]).astype(np.uint8)
    flags[3, 2] = 1
    project.config((x, flags), task="multilabel")
    (suspect,) = likely(project.json("audit", "net.json"))
    assert (suspect["input"], suspect["label"]) == ("row 3", ["0", "1", "2"])
    assert suspect["suggested"] == ["0", "1"]


def test_signals_from_python(project):
    random, y = np.random.default_rng(0), np.arange(60) % 2
    x = np.sin(np.outer(y + 1, np.arange(40) / 3) + random.uniform(0, 6, (60, 1)))[..., None]
    x += random.normal(0, 0.1, x.shape)
    x[50], y[44] = 0.7, 1
    np.savez("data.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    result = cnnctl.audit({"data": {"train": "data.npz"}, "network": NETWORK}, "out")
    assert "test row 4" in [each["input"] for each in result["suspect_labels"][:2]]
    assert result["blank"] == ["test row 10"] and Path("out/audit.html").exists()


@pytest.mark.parametrize("task", ["autoencoder", "anomaly", "segmentation"])
def test_tasks_without_labels_to_judge_say_so(project, task):
    random = np.random.default_rng(0)
    for index in range(24):
        save(f"data/{index}.png", random.integers(90, 130, (32, 32, 3)))
        save(f"masks/{index}.png", np.tri(32))
    save("data/5.png", 255 * (np.indices((32, 32, 3))[0] // 4 % 2))
    shutil.copy("data/0.png", "data/1.png")
    Path("data/2.png").write_bytes(b"")
    configure({"inputs": "data"} | ({"masks": "masks"} if task == "segmentation" else {}), task)
    result = project.json("audit", "net.json")
    assert result["likely_wrong"] is None and not result["suspect_labels"]
    assert [Path(each).name for each in result["duplicates"][0]] == ["0.png", "1.png"]
    assert [Path(each).name for each in result["unreadable"]] == ["2.png"]
    assert Path(result["odd"][0]["input"]).name == "5.png"
    assert "Not checked: " in project.run("audit", "net.json").stdout


def test_masks_that_are_missing_or_cut_short_are_listed(project):
    random = np.random.default_rng(0)
    for index in range(4):
        save(f"data/{index}.png", random.integers(0, 256, (32, 32, 3)))
        save(f"masks/{index}.png", random.integers(0, 2, (8, 8)).repeat(4, 0).repeat(4, 1))
    Path("masks/0.png").unlink()
    Path("masks/1.png").write_bytes(Path("masks/1.png").read_bytes()[:60])
    configure({"inputs": "data", "masks": "masks"}, "segmentation")
    unreadable = project.json("audit", "net.json")["unreadable"]
    assert [Path(each).parts[-2:] for each in unreadable] == [("data", "0.png"), ("masks", "1.png")]


def test_random_labels_are_not_predicted_and_none_is_blamed(project):
    random = np.random.default_rng(0)
    project.config((random.normal(size=(300, 6)), random.integers(0, 3, 300)))
    result = project.json("audit", "net.json")
    assert result["agreement"] < 0.42 and result["likely_wrong"] == 0
    assert "hard to predict" in result["remarks"][0]


def test_a_rare_class_is_not_called_wrong_for_being_rare(project):
    x = np.random.default_rng(0).normal(size=(500, 4))
    project.config((x[:, :3], x[:, 3] > 1.6))
    result = project.json("audit", "net.json")
    assert result["likely_wrong"] == 0 and "hard to predict" in result["remarks"][-1]


@pytest.mark.parametrize("zero_below", [0.5, 1, 1.5, None])
def test_large_values_of_a_skewed_target_are_not_called_wrong(project, zero_below):
    x = np.random.default_rng(0).normal(size=(500, 4))
    signal = x[:, 0] + 0.3 * x[:, 3]
    skewed = np.exp(signal) if zero_below is None else np.maximum(0, signal - zero_below)
    project.config((x[:, :3], skewed), task="regression")
    assert project.json("audit", "net.json")["likely_wrong"] == 0


def test_a_tiny_class_is_not_blamed_and_the_page_is_bounded(project, monkeypatch):
    monkeypatch.setattr(page, "MAX_SETS", 2)
    x, y = blobs(60, spread=0.3)
    write_table("a,b,label", [*zip(*x.T, y, strict=True)] * 2 + [(2, 0, "<rare>")])
    configure({"inputs": "rows.csv", "target": "label"})
    result = project.json("audit", "net.json")
    assert result["likely_wrong"] == 0 and "<rare>" in result["not_checked"][0]
    html = Path(result["page"]).read_text("utf-8")
    assert "These are 2 of 60 sets" in html and "&lt;rare&gt;" in html and "<rare>" not in html


def test_it_writes_neither_into_the_data_nor_over_other_files(project, monkeypatch):
    write_photos(2)
    configure("data")
    assert "into the data" in project.refusal("audit", "net.json", "-o", "data/train/out")
    for text in ("mine", ",".join([*COLUMNS, "my notes"])):
        Path("audit.csv").write_text(text, "utf-8")
        assert "not replaced" in project.refusal("audit", "net.json", "-o", ".")
    home, before = Path.cwd(), snapshot()
    monkeypatch.chdir("data/train")
    assert project.json("audit", home / "net.json")["page"] == str(home / "audits/net/audit.html")
    monkeypatch.chdir(home)
    assert snapshot() == before
