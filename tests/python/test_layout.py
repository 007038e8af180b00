"""The shape of the source tree that docs/architecture.md describes."""

import re

from harness import ROOT

FOLDERS = re.findall(r"^\| `((?:src/\w+|app))` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def test_the_table_lists_every_folder():
    assert sorted(FOLDERS) == sorted(["app", *(f"src/{folder.name}" for folder in (ROOT / "src").iterdir())])


def test_each_folder_includes_only_those_above_it():
    for rank, folder in enumerate(FOLDERS):
        below = [name.removeprefix("src/") for name in FOLDERS[rank + 1 :]]
        below += [part.name for part in (ROOT / "app").iterdir() if folder != "app"]
        for file in (ROOT / folder).rglob("*.[ch]*"):
            included = re.findall(r'#include "(?:\.\./)*(\w+)/', file.read_text())
            assert not set(included) & set(below), f"{file} includes a folder below its own"


def test_the_program_generates_only_through_the_public_header():
    for file in (ROOT / "app").rglob("*.[ch]"):
        assert not re.search(r'#include "(engine(?!/sampling_settings|/profile)|cache|graph)/', file.read_text()), file
