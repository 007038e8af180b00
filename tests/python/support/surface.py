"""What the build offers, and what tests/surface.txt lists. Running this file adds lines, and never removes one."""

import json
import re
import tempfile

from harness import ROOT, run, tool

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


if __name__ == "__main__":
    comments = [line for line in LIST.read_text().splitlines() if line.startswith("#")]
    lines = listed() | offered()
    now_honoured = {f"{line} (ignored)" for line in lines}
    LIST.write_text("\n".join([*comments, *sorted(lines - now_honoured), ""]))
