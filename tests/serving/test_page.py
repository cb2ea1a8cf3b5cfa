"""The page at `/`, in a real browser at a phone's width."""

import csv
import io
import os
import shutil
import zipfile
from pathlib import Path

import pytest

import cnnctl
from tests.browsers import visiting
from tests.serving.client import MARKUP, MODELS, PHOTO, Client, as_text, serving, train_on_table
from tests.tasks.detection.test_predict import BLUE, RED, save_detector, squares

DROP = """(tree) => {
  const entry = (path, content) => typeof content === "string"
    ? { isFile: true, fullPath: path, file: (give) => give(file(path, content)) }
    : { isDirectory: true, createReader() {
        const left = Object.entries(content).map(([name, each]) => entry(`${path}/${name}`, each));
        return { readEntries: (give) => give(left.splice(0, 1)) };
      } };
  const file = (path, content) => new File(
    [Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0))],
    path.slice(1),
    { type: path.endsWith(".txt") ? "text/plain" : "" },
  );
  const items = Object.entries(tree).map(([name, content]) => ({
    kind: "file",
    webkitGetAsEntry: () => entry(`/${name}`, content),
    getAsFile: () => file(`/${name}`, content),
  }));
  const event = new Event("drop", { bubbles: true });
  document.body.dispatchEvent(Object.assign(event, { dataTransfer: { types: ["Files"], items } }));
}"""
"""A script cannot make a browser's own entry for a folder, so these stand in for them."""
SAVE = """async (id) => {
  let saved;
  URL.createObjectURL = (blob) => ((saved = blob), "#");
  HTMLAnchorElement.prototype.click = () => {};
  document.getElementById(id).click();
  return [...new Uint8Array(await saved.arrayBuffer())];
}"""


def drop(page, tree, count):
    """Drop files and folders, given as nested dictionaries, and wait for this count of answers."""

    def encoded(item):
        return {k: encoded(v) for k, v in item.items()} if type(item) is dict else as_text(item)

    page.wait_for_selector("#drop")
    page.evaluate(DROP, encoded(tree))
    page.wait_for_selector(f"#count:text-is('{count}')")


def saved(page, button):
    return bytes(page.evaluate(SAVE, button))


def saved_rows(page, button="save-csv"):
    return list(csv.DictReader(io.StringIO(saved(page, button).decode("utf-8-sig"))))


def test_pictures_fill_a_table_and_a_changed_model_is_noticed(browser, tmp_path):
    model = shutil.copy(MODELS / "photos/model.npz", tmp_path)
    with (
        cnnctl.serve(model, port=0, wait=False, threads=1) as server,
        visiting(browser, server.url) as page,
    ):
        client = Client(server.url)
        assert "default-src 'none'" in client.call("GET", "/").headers["content-security-policy"]
        (row,) = client.predict(PHOTO)
        page.wait_for_selector("#drop")
        page.set_input_files("#files", {"name": MARKUP, "mimeType": "image/png", "buffer": PHOTO})
        assert page.inner_text(".headline").startswith(row["label"])
        assert page.inner_text("article .note") == MARKUP
        page.wait_for_selector(".scale")
        page.uncheck("#overlay")
        assert page.is_visible("img.bare") and not page.is_visible("img.overlaid")

        folder = {"猫.png": PHOTO, "in": {"0.png": b""}, "notes.txt": b"x", ".DS_Store": b"x"}
        drop(page, {"=cmd": folder}, "2 answers, 1 file without one")
        rows = saved_rows(page)
        assert [each["input"] for each in rows] == [MARKUP, "'=cmd/in/0.png", "'=cmd/猫.png"]
        assert float(rows[2]["confidence"]) == row["confidence"] and not rows[1]["label"]
        assert page.inner_text("#remarks") == "Left out 1 file of other kinds."

        os.utime(model, (0, 0))
        drop(page, {"1.png": PHOTO}, "3 answers, 1 file without one")
        assert page.is_visible("#outdated")
        page.wait_for_selector(".scale", state="attached")
        server.stop()
        with cnnctl.serve(model, port=client.port, wait=False, threads=1):
            drop(page, {"2.png": PHOTO}, "3 answers, 1 file without one")
            page.wait_for_selector("#remarks .error")
            assert page.is_visible("#replaced") and len(saved_rows(page)) == 4


def test_masks_are_saved_as_a_zip_and_objects_as_rows(project, browser):
    save_detector("boxes.npz")
    squares().save("two.png")
    squares().point(lambda _: 0).save("none.png")
    with (
        serving(MODELS / "scenes/run") as segmenter,
        serving("boxes.npz") as detector,
        browser.new_page() as page,
    ):
        page.goto(segmenter.url)
        drop(page, {"é.png": PHOTO, "é.jpg": PHOTO}, "2 answers")
        archive = zipfile.ZipFile(io.BytesIO(saved(page, "save-masks")))
        names = [each["mask"] for each in saved_rows(page)]
        assert archive.namelist() == names == ["é-mask.png", "é-mask-2.png"]
        assert as_text(archive.read(names[1])) == segmenter.predict(PHOTO)[0]["mask"]

        page.goto(detector.url)
        drop(page, {name: Path(name).read_bytes() for name in ("none.png", "two.png")}, "2 answers")
        page.click("td:text-is('blue')")
        page.wait_for_selector("img.overlaid")
        assert page.inner_text(".headline") == "2 objects"
        for row, box in zip(saved_rows(page), (RED, BLUE), strict=True):
            assert all(row[key] == str(value) for key, value in box.items())
        counts = [list(row.values()) for row in saved_rows(page, "save-counts")]
        assert counts == [["none.png", "0", "0"], ["two.png", "1", "1"]]


def test_rows_are_typed_or_dropped_and_text_stays_text(project, browser):
    train_on_table(project)
    table = f'id;weight;size;day;{MARKUP}\r\n"=1;""a""\nb";12,5;0,25;2024-03-05;red\r\n7;;1;;\r\n'
    Path("new.csv").write_bytes(table.encode())
    wanted = project.json("predict", "run", "new.csv")["predictions"]
    with serving("run") as client, browser.new_page() as page:
        page.goto(client.url)
        weight, predict = page.get_by_label("weight"), page.locator("#row button")
        assert "trained on 9 to 98" in page.inner_text("#fields:has(input)")
        weight.fill("35o4")
        predict.click()
        assert "35o4" in page.inner_text(".error")

        for name, value in {"size": "0,5", "day": "2024-05-06", "weight": "4000"}.items():
            page.get_by_label(name).fill(value)
        page.get_by_label(MARKUP).select_option(MARKUP)
        predict.click()
        (row,) = client.predict([[0.5, MARKUP, "2024-05-06", 4000]])
        assert page.inner_text(".headline") == f"{row['label']}\n{row['confidence']:.1%}"
        assert f"b{MARKUP}" in (text := page.inner_text("article")) and "far outside" in text
        assert "Unfamiliar" in text and "input has changed" not in text
        assert "outside 9 to 98" in page.inner_text("#fields")
        weight.fill("40")
        assert "input has changed" in page.inner_text("article")

        bad = table.replace("12,5;0,25", "12;1").replace("7;;", "7;1,250;").encode()
        drop(page, {"new.csv": table.encode(), "z.csv": bad}, "3 answers, 1 file without one")
        _, *rows, refused = saved_rows(page)
        assert [each["id"] for each in rows] == ['\'=1;"a"\nb', "7"]
        for found, each in zip(rows, wanted, strict=True):
            assert float(found["confidence"]) == pytest.approx(each["confidence"], abs=1e-6)
        assert refused["why no answer"].startswith("row 2: column 'weight' holds '1,250'")
        assert not page.locator("img").count()
