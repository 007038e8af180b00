"""What a release offers must keep working, so tests/surface.txt lists it. These tests compare the build with that."""

import re

import pytest
import surface
from harness import BUILD, run
from surface import HEADER, LIST, header_facts, listed, offered


def test_the_build_offers_what_is_listed():
    now, promised = offered(), listed()
    assert not sorted(promised - now), "these were removed or changed, which breaks their users"
    assert not sorted(now - promised), f"these are new; if they are to stay for ever, run `python {surface.__file__}`"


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
