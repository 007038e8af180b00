"""What a release offers must keep working, so tests/surface.txt lists it, and these tests compare the build with that.

`python tests/python/test_surface.py` adds what is new to the list. It never removes a line.
"""

import json
import re
import tempfile

import pytest
from harness import BUILD, ROOT, run, tool

LIST = ROOT / "tests/surface.txt"
HEADER = ROOT / "include/cria.h"
# The library allocates these, so they may grow like those that begin with their size.
GROWING = re.compile(r"cria_(\w+_info|event|message)")


def declarations(header):
    tree = json.loads(run("clang", "-x", "c", "-fsyntax-only", "-Xclang", "-ast-dump=json", header).stdout)
    return [node for node in tree["inner"] if node.get("name", "").startswith("cria_")]


def members(node, kind):
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def type_of(node):
    return node["type"]["qualType"].replace("_Bool", "bool")


def header_facts(header):
    """What a compiled program has built into it: signatures, layouts and values. Both of cria's targets are LP64."""
    facts = set()
    numbers = {f"constant {name} =": name for name in re.findall(r"#define (CRIA_(?!API)\w+) ", header.read_text())}
    for node in declarations(header):
        name, fields = node["name"], members(node, "FieldDecl")
        if node["kind"] == "FunctionDecl":
            facts.add(f"function {name}: {type_of(node)}")
        if node["kind"] == "TypedefDecl":
            facts.add(f"type {name}: {type_of(node)}")
        numbers |= {f"constant {c['name']} =": c["name"] for c in members(node, "EnumConstantDecl")}
        numbers |= {f"field {name}.{f['name']}: {type_of(f)} at": f"offsetof({name}, {f['name']})" for f in fields}
        if fields and fields[0]["name"] != "size" and not GROWING.fullmatch(name):
            numbers[f"size {name} ="] = f"sizeof({name})"
    prints = "".join(f'printf("{label} %llu\\n", (unsigned long long)({value}));' for label, value in numbers.items())
    with tempfile.TemporaryDirectory() as folder:
        source = f"#include <stdio.h>\nint main(void) {{ {prints} }}"
        run("clang", "-include", header, "-x", "c", "-", "-o", f"{folder}/print", stdin=source.encode())
        return facts | set(run(f"{folder}/print").stdout.decode().splitlines())


def variables():
    """Those that are read directly. The flags' own come from their tables."""
    sources = "".join(file.read_text() for folder in ("src", "app") for file in (ROOT / folder).rglob("*.c"))
    return {f"variable {name}" for name in re.findall(r'(?:getenv|path_from)\("(?!OMPI_|HOME")(\w+)"', sources)}


def offered():
    return header_facts(HEADER) | variables() | set(tool("list_surface").stdout.decode().splitlines())


def listed():
    return {line for line in LIST.read_text().splitlines() if not line.startswith("#")}


def test_the_build_offers_what_is_listed():
    now, promised = offered(), listed()
    assert not sorted(promised - now), "these were removed or changed, which breaks their users"
    assert not sorted(now - promised), f"these are new; if they are to stay for ever, run `python {__file__}`"


def test_the_library_exports_the_listed_functions_and_nothing_else():
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", BUILD / "libcria.so").stdout.decode()
    assert set(exported.split()) == set(re.findall(r"^function (\w+)", LIST.read_text(), re.MULTILINE))
    assert "[libcria.so.0]" in run("readelf", "--dynamic", BUILD / "libcria.so").stdout.decode()


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("    CRIA_TIMEOUT,", "    CRIA_LATER,\n    CRIA_TIMEOUT,", "constant CRIA_TIMEOUT = 2"),
        ("    uint64_t seed;", "    bool wedge;\n    uint64_t seed;", "field cria_sampling.seed: uint64_t at 8"),
        ("    float bias;", "    float bias, more;", "size cria_bias = 8"),
        ("int timeout_ms", "long timeout_ms", "function cria_request_poll"),
    ],
)
def test_a_change_that_breaks_compiled_programs_is_noticed(tmp_path, old, new, lost):
    (tmp_path / "cria.h").write_text(HEADER.read_text().replace(old, new, 1))
    assert any(line.startswith(lost) for line in listed() - header_facts(tmp_path / "cria.h"))


if __name__ == "__main__":
    comments = [line for line in LIST.read_text().splitlines() if line.startswith("#")]
    LIST.write_text("\n".join([*comments, *sorted(listed() | offered()), ""]))
