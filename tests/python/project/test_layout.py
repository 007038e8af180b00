"""The shape of the source tree that docs/contributing/architecture.md describes."""

import json
import re
from pathlib import Path

import pytest
from harness import BUILD, ROOT, cria, run

ARCHITECTURE = (ROOT / "docs/contributing/architecture.md").read_text()
FOLDERS = ["include", *re.findall(r"^\| `(src/\w+|app)` \|", ARCHITECTURE, re.MULTILINE)]
SOURCES = {
    file: file.read_text()
    for folder in FOLDERS
    for file in (ROOT / folder).rglob("*")
    if file.suffix in (".c", ".h", ".inc", ".cu", ".cuh")
}
DEFINITION, CALL = r"^\w[^(\n]*\b(cria_\w+)\(", r"\b(cria_\w+)\("


def included_by(file, text):
    """The project's own headers, from the root, wherever the compiler would find them."""
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
        paths = [(base / name).resolve() for base in (file.parent, ROOT / "include", ROOT / "src", ROOT / "app")]
        yield from [path.relative_to(ROOT) for path in paths if path in SOURCES][:1]


def rank_of(path):
    return next(rank for rank, folder in enumerate(FOLDERS) if path.is_relative_to(folder))


def included_from_below(file, text):
    return [str(header) for header in included_by(file, text) if rank_of(header) > rank_of(file.relative_to(ROOT))]


def test_the_table_lists_every_folder():
    assert sorted(FOLDERS) == sorted(["include", "app", *(f"src/{folder.name}" for folder in (ROOT / "src").iterdir())])


def test_each_folder_includes_only_those_above_it():
    assert {str(file): below for file, text in SOURCES.items() if (below := included_from_below(file, text))} == {}


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("src/cache/cache.c", '#include "engine/engine.h"'),
        ("src/cache/cache.c", "#  include <engine/engine.h>"),
        ("src/text/chat/chat.c", '#include "../../../src/load/loaded.h"'),
        ("src/hub/hub.c", '#include "cli/terminal.h"'),
        ("include/cria.h", '#include "base/span.h"'),
    ],
)
def test_an_include_from_below_would_be_noticed(file, line):
    assert len(included_from_below(ROOT / file, line)) == 1


def headers_used_in(folder):
    files = {file: text for file, text in SOURCES.items() if file.is_relative_to(ROOT / folder)}
    assert files
    return {str(header) for file, text in files.items() for header in included_by(file, text)}


def test_the_program_generates_only_through_the_public_header():
    inner = ("src/engine/", "src/cache/", "src/graph/", "src/text/", "src/load/loaded.h")
    used = {header for header in headers_used_in("app") if header.startswith(inner)}
    assert used == {"src/engine/profile.h", "src/engine/sampling_settings.h"}


def test_the_server_knows_the_library_by_its_public_header_and_nothing_of_the_command_line():
    allowed = ("include/cria.h", "src/base/", "src/hub/", "app/server/")
    assert {header for header in headers_used_in("app/server") if not header.startswith(allowed)} == set()


def test_what_the_server_therefore_repeats_agrees_with_the_library():
    def found(file, pattern):
        matches = re.findall(pattern, SOURCES[ROOT / file])
        assert matches
        return matches

    kinds = {"REAL": "REAL({})", "COUNT_OR_OFF": "COUNT({}, 0)", "COUNT_OR_ALL": "COUNT({}, CRIA_UNLIMITED)"}
    numbers = found("src/engine/sampling_settings.c", r"\{NAMED\((\w+)\), CRIA_(\w+)")
    rows = found("app/server/sampling_fields.c", r"\n    ((?:REAL|COUNT)\(.*\)),")
    assert rows == [kinds[kind].format(name) for name, kind in numbers]
    limit = found("src/text/chat/tools.h", r"CRIA_MAX_TOOLS = (\d+)")
    assert found("app/server/dialects/responses_tools.c", r"MOST_TOOLS = (\d+)") == limit


def test_the_importer_calls_nothing_that_is_built_on_it():
    def functions_in(folder, pattern):
        texts = [text for file, text in SOURCES.items() if file.is_relative_to(ROOT / folder) and file.suffix == ".c"]
        return {name for text in texts for name in re.findall(pattern, text, re.MULTILINE)}

    above = [functions_in(f"src/model/{part}", DEFINITION) for part in ("drafters", "architectures", "folder.c")]
    assert all(above) and functions_in("src/model/import", CALL) & set().union(*above) == set()


def test_only_the_back_ends_know_of_cuda():
    includers = {
        file.relative_to(ROOT).parts[:2]
        for file, text in SOURCES.items()
        if any(header.is_relative_to("src/backend/cuda") for header in included_by(file, text))
    }
    assert includers == {("src", "backend")}


# ---- Circles ----

# The files of each of these folders descend a tree of values together, so they may call one another.
RECURSIVE_DESCENTS = ["src/text/template", "src/text/grammar/schema"]


def uses_between_files():
    """For each compiled file, those whose functions or data it names."""
    defined, named = {}, {}
    for command in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(command["file"])
        compiled = Path(command["directory"], re.search(r" -o (\S+)", command["command"])[1])
        if source not in SOURCES or source.suffix != ".c" or not compiled.exists():
            continue
        file = str(source.relative_to(ROOT))
        for line in run("nm", "--extern-only", "--portability", compiled).stdout.decode().splitlines():
            symbol, kind = line.split()[:2]
            if kind == "U":
                named.setdefault(file, set()).add(symbol)
            else:
                defined[symbol] = file
    return {file: {defined[name] for name in names if name in defined} - {file} for file, names in named.items()}


def circles_in(uses):
    def reached_from(start):
        reached, pending = set(), [start]
        while pending:
            new = uses.get(pending.pop(), set()) - reached
            reached |= new
            pending += new
        return reached

    reach = {file: reached_from(file) for file in uses}
    return {tuple(sorted(other for other in reach[file] if file in reach.get(other, ()))) for file in uses} - {()}


def test_no_files_use_one_another_in_a_circle():
    uses = uses_between_files()
    assert "app/server/exchange.c" in uses["app/server/http.c"]
    folders = {circle: {str(Path(file).parent) for file in circle} for circle in circles_in(uses)}
    assert [circle for circle in folders if folders[circle] not in [{name} for name in RECURSIVE_DESCENTS]] == []


def test_a_circle_would_be_noticed():
    assert circles_in({"a": {"b"}, "b": {"c", "d"}, "c": {"a"}, "e": {"a"}}) == {("a", "b", "c")}


# ---- Messages ----

LITERAL = re.compile(r"""/\*.*?\*/|'(?:[^'\\]|\\.)+'|"((?:[^"\\\n]|\\.)*)\"""", re.DOTALL)
FLAG = re.compile(r"(?<![^ (])--?(?!inf\b)[a-z][a-z-]*")
FLAGS_OF_OPTIONS = dict(re.findall(r'\{"`(\w+)`", "(.+?)"\}', SOURCES[ROOT / "app/cli/option_flags.c"]))


def texts_of_the_library():
    for file, source in SOURCES.items():
        if file.is_relative_to(ROOT / "src") and not file.is_relative_to(ROOT / "src/hub"):
            yield from filter(None, LITERAL.findall(source))


def test_the_library_names_no_flag():
    assert FLAG.findall("lower -c (-np), or use --spec-type; -inf is a no-op") == ["-c", "-np", "--spec-type"]
    assert [text for text in texts_of_the_library() if FLAG.search(text)] == []


def test_each_option_that_the_library_names_is_public_and_has_a_flag():
    named = {name for text in texts_of_the_library() for name in re.findall(r"`(\w+)`", text)}
    assert named == set(FLAGS_OF_OPTIONS)
    assert named <= set(re.findall(r"(\w+);", SOURCES[ROOT / "include/cria.h"]))
    offered = set(FLAG.findall(cria("serve", "--help").stdout.decode()))
    assert {flag for flags in FLAGS_OF_OPTIONS.values() for flag in FLAG.findall(flags)} <= offered
