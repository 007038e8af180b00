"""The manual names only what exists: pages, sections, files, functions and flags."""

import re

import pytest
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text()] == []


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@each_page
def test_the_files_that_it_names_exist(page):
    named = re.findall(
        r"(?<![\w/.])(?:app|bench|cmake|deploy|examples|src|tests|tools)/[\w/.-]*\w(?![\w*])", page.read_text()
    )
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_examples_use_only_flags_that_cria_has():
    surface = (ROOT / "tests/surface.txt").read_text()
    offered = set(re.findall(r"^flag (\w+) (\S+)(?: VALUE)?$", surface, re.MULTILINE))
    commands = "|".join({command for command, _ in offered})
    for page in PAGES:
        text = re.sub(r"(?<!\w)'[^'\n]*'", "", page.read_text())
        for command, rest in re.findall(rf"\bcria ({commands})\b((?:(?! : )[^|`#)\n])*)", text):
            assert {(command, flag) for flag in re.findall(r" (--?[a-z][\w-]*)", rest)} <= offered, page.name


def test_the_c_names_that_it_uses_exist():
    folders = ("include", "src", "app", "cmake", "tests")
    files = [
        file
        for folder in folders
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".c", ".h", ".cmake", ".py")
    ]
    pattern = re.compile(r"\b(?:cria|CRIA)_\w+")
    known = {name for file in [*files, ROOT / "CMakeLists.txt"] for name in pattern.findall(file.read_text())}
    for page in PAGES:
        assert set(pattern.findall(page.read_text())) - known == set(), page.name


@each_page
def test_prose_is_wrapped(page):
    assert [line for line in prose(page).splitlines() if len(line) > 120 and not line.startswith("|")] == []
