"""The manual's links lead somewhere, and the scripts import only what the package has."""

import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SCRIPTS = sorted([*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("tools/**/*.py")])
IMPORT = re.compile(r"from (cnnctl[\w.]*) import (\([^)]*\)|.*)")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_scripts_import_names_that_exist(script):
    """No test runs the benchmarks, so a rename would otherwise break them unnoticed."""
    for module, names in IMPORT.findall(script.read_text("utf-8")):
        for name in re.findall(r"(\w+)(?: as \w+)?", names):
            is_attribute = hasattr(importlib.import_module(module), name)
            assert is_attribute or importlib.import_module(f"{module}.{name}")
