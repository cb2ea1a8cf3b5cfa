"""The page at `/`, in a real browser at a phone's width."""

from tests.browsers import visiting
from tests.serving.client import MARKUP, MODELS, PHOTO, serving, train_on_table


def test_a_picture_gets_its_answer_and_heat_map(browser):
    with serving(MODELS / "photos") as client, visiting(browser, client.url) as page:
        assert "default-src 'none'" in client.call("GET", "/").headers["content-security-policy"]
        page.wait_for_selector("#drop")
        page.set_input_files("#files", {"name": MARKUP, "mimeType": "image/png", "buffer": PHOTO})
        assert page.inner_text(".headline").startswith(client.predict(PHOTO)[0]["label"])
        assert page.inner_text("article .note") == MARKUP
        assert page.locator("img").evaluate("img => img.decode().then(() => img.naturalWidth)")


def test_a_row_gets_its_answer_and_text_stays_text(project, browser):
    train_on_table(project)
    with serving("run") as client, visiting(browser, client.url) as page:
        for name, value in {"size": "0.5", "day": "2024-05-06", "weight": "4000"}.items():
            page.get_by_label(name).fill(value)
        page.get_by_label(MARKUP).select_option(MARKUP)
        page.get_by_role("button").click()
        (row,) = client.predict([[0.5, MARKUP, "2024-05-06", 4000]])
        assert page.inner_text(".headline") == f"{row['label']}\n{row['confidence']:.1%}"
        assert f"b{MARKUP}" in (text := page.inner_text("article")) and "far outside" in text
        assert row["unfamiliar"] and "Unfamiliar" in text
        assert not page.locator("img").count()


def test_a_number_is_read_as_in_a_table_or_refused(project, browser):
    train_on_table(project)
    with serving("run") as client, browser.new_page() as page:
        (row,) = client.predict([[None, None, None, 12.5]])
        answer = f"{row['label']}\n{row['confidence']:.1%}"
        for typed in ("35o4", "12,5", "12.5"):
            page.goto(client.url)
            page.get_by_label("weight").press_sequentially(typed)
            page.get_by_role("button").click()
            if typed == "35o4":
                assert typed in page.inner_text(".error")
            else:
                assert page.inner_text(".headline") == answer
