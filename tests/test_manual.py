"""The manual is current, whole and short, and the scripts import only what the package has."""

import importlib
import re
import tomllib
from pathlib import Path

import pytest

from tools import manual

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]
MAX_WORDS = 25_000
SCRIPTS = sorted([*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("tools/**/*.py")])
IMPORT = re.compile(r"from (cnnctl[\w.]*) import (\([^)]*\)|.*)")


def prose(page):
    """Return a page without its blocks of code, whose comments look like headings."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def listed_pages(entry):
    """Return the pages under an entry of the site's navigation."""
    if isinstance(entry, str):
        return [DOCS / entry]
    inner = entry.values() if isinstance(entry, dict) else entry
    return [page for each in inner for page in listed_pages(each)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_generated_pages_match_the_code():
    stale = [path.name for path, text in manual.pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run `python -m tools.manual`"


def test_the_site_lists_every_page():
    site = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]
    assert sorted(listed_pages(site["nav"])) == MANUAL


def test_the_written_pages_stay_short():
    texts = [page.read_text("utf-8") for page in MANUAL]
    assert sum(len(text.split()) for text in texts if manual.MARK not in text) <= MAX_WORDS


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_scripts_import_names_that_exist(script):
    """No test runs the benchmarks, so a rename would otherwise break them unnoticed."""
    for module, names in IMPORT.findall(script.read_text("utf-8")):
        for name in re.findall(r"(\w+)(?: as \w+)?", names):
            is_attribute = hasattr(importlib.import_module(module), name)
            assert is_attribute or importlib.import_module(f"{module}.{name}")
