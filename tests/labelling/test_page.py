"""The jobs of the labelling page, in real browsers. A test does many, as pages are costly."""

from pathlib import Path

from tests.browsers import visiting
from tests.labelling.photos import TINTS, labelling, on_disk, write_config, write_photos
from tests.serving.client import MARKUP


def shown(page, selector="figure"):
    return page.locator(selector).evaluate_all("tiles => tiles.map(tile => tile.title)")


def labelled(page, count):
    """Wait until the page says that so many are saved, and return the labels on the disk."""
    page.locator("#count").get_by_text(f"{count} of 90 labelled", exact=True).wait_for()
    labels = on_disk()
    assert len(labels) == count
    return labels


def open_view(page, title):
    page.get_by_role("button", name=title, exact=True).click()
    page.locator("[aria-current=true]", has_text=title).wait_for()


def test_groups_keys_selection_undo_and_confirming(browser):
    truth = write_photos(90)
    with labelling(classes=list(TINTS)) as client, visiting(browser, client.url) as page:
        page.get_by_role("button", name="Skip").click()
        page.locator("figure.skipped").wait_for()
        for name in ("slip", MARKUP):
            page.get_by_label("Name of group 1", exact=True).fill(name)
            page.keyboard.press("Enter")
            page.get_by_label(f"Rename {name}").wait_for()
            page.locator("section:nth-child(2) input:focus").wait_for()
        group = shown(page, "section:first-child figure")[1:]
        count = len(group)
        assert labelled(page, count) == dict.fromkeys(group, MARKUP)
        assert page.inner_text(".labelled .label") == f"✓ {MARKUP}"

        page.get_by_label(f"Rename {MARKUP}").click()
        page.keyboard.type("odd\n")
        page.get_by_label("Rename odd").wait_for()
        assert set(on_disk().values()) == {"odd"}
        client.save({name: truth[name] for name in group})
        client.answer(truth, 3)

        open_view(page, "Questions")
        asked = shown(page)
        page.keyboard.press("f")
        assert page.locator("#large").evaluate("img => img.decode().then(() => img.naturalWidth)")
        page.keyboard.press(str(list(TINTS).index(truth[asked[0]]) + 1))
        count += 16
        assert labelled(page, count)[asked[0]] == truth[asked[0]]
        page.keyboard.press("f")
        page.locator("figure img").nth(1).click()
        page.locator("figure img").nth(3).click(modifiers=["Shift"])
        page.keyboard.type("nnew\n")
        assert [labelled(page, count + 3)[name] for name in asked[1:4]] == ["new"] * 3
        page.get_by_role("button", name="Undo").click()
        assert asked[1] not in labelled(page, count)

        open_view(page, "Sure")
        sure = shown(page)
        page.keyboard.press("s")
        page.get_by_role("button", name="Confirm these").click()
        labels = labelled(page, count + len(sure) - 1)
        assert sure[0] not in labels and labels.items() <= truth.items()
        assert "Suggestions are right on" in page.inner_text("#quality")


def test_a_review_corrects_a_suspect_and_shows_copies(browser):
    truth = write_photos(45, pattern="data/{label}/{index}.png")
    Path(wrong := "data/blue/copy.png").write_bytes(Path("data/red/0.png").read_bytes())
    with labelling(write_config()) as client, visiting(browser, client.url, 1200) as page:
        page.locator("figure.current").wait_for()
        assert shown(page)[0] == wrong
        page.keyboard.press("Enter")
        page.get_by_text("Saved to labels.csv").wait_for()
        assert on_disk() == truth | {wrong: "red"}
        open_view(page, "Copies")
        assert set(shown(page)) == {wrong, "data/red/0.png"}
