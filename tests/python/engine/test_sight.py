"""Images in the engine: their bits depend on nothing but the request, and none is encoded without need."""

import functools
import json
import platform

import pytest
import tiny_drafters
from forward import relative_error
from harness import BUILD, run, tool
from mpi import mpirun, needs_mpi
from tiny_sight import VARIANTS, in_halves, write_folder, write_pictures
from tower_runs import chat_logits

full = pytest.mark.full

# Tiles, a recurrent model with M-RoPE, and images that are spans under a window.
QUICK = ["smolvlm", "qwen35", "gemma4-26b"]


def every_variant(by_default):
    return [name if name in by_default else pytest.param(name, marks=full) for name in VARIANTS]


@pytest.fixture(scope="module")
def showing(tmp_path_factory):
    """Runs a program of tests/tools with the pictures."""
    pictures = {"TEST_PICTURES": ",".join(map(str, write_pictures(tmp_path_factory.mktemp("pictures"))))}

    def run_tool(name, *arguments, launcher=(), **env):
        return run(*launcher, BUILD / "tests" / name, *arguments, env=pictures | env).stdout

    return run_tool


def mixes(showing, *arguments, **options):
    return json.loads(showing("request_mixes", *arguments, **options).splitlines()[-1])


@pytest.mark.parametrize("name", every_variant(QUICK[:2]))
def test_a_tower_loads_and_runs_only_when_needed(name, showing, tmp_path):
    showing("image_checks", write_folder(name, tmp_path))


@pytest.mark.parametrize("name", every_variant(QUICK))
def test_requests_with_images_get_the_bits_they_get_alone(name, showing, tmp_path):
    seen = mixes(showing, in_halves(write_folder(name, tmp_path)), 1)
    assert min(seen["cached_tokens"], seen["drafts"], seen["preemptions"]) > 0


@full
@pytest.mark.parametrize("name", QUICK)
def test_many_more_mixes(name, showing, tmp_path):
    assert min(mixes(showing, write_folder(name, tmp_path), 8).values()) > 0


@full
@pytest.mark.parametrize(
    ("name", "drafter", "kind"),
    [
        ("smolvlm", "eagle3", "draft-eagle3"),
        ("smolvlm", "dflash", "draft-dflash"),
        ("gemma4-e2b", "assistant", "draft-mtp"),
        ("qwen35", None, "draft-mtp"),
    ],
)
def test_drafters_change_nothing(name, drafter, kind, showing, tmp_path):
    drafters = [tiny_drafters.write_drafter(drafter, tmp_path)] if drafter else []
    assert mixes(showing, write_folder(name, tmp_path), 1, kind, *drafters)["drafts"] > 0


@full
@pytest.mark.parametrize("name", ["qwen3vl", "gemma4-26b"])
def test_stages_change_nothing(name, showing, tmp_path):
    mixes(showing, in_halves(write_folder(name, tmp_path)), 1, TEST_SPLIT="2")


@full
@needs_mpi
def test_ranks_change_nothing(showing, tmp_path):
    mixes(showing, in_halves(write_folder("qwen3vl", tmp_path)), 1, launcher=(*mpirun(2), "-x", "TEST_PICTURES"))


@pytest.mark.sanitized
def test_halves_give_the_same_bits_on_every_level_and_are_close_to_floats(tmp_path):
    name = "qwen25vl"
    folder = in_halves(write_folder(name, tmp_path))
    usual = chat_logits(name, folder, cache_type="i16")
    for n_threads, level in enumerate(["portable", "avx2" if platform.machine() == "x86_64" else "neon"], 2):
        on_level = functools.partial(tool, env={"CRIA_CPU": level})
        got = chat_logits(name, folder, cache_type="i16", n_threads=n_threads, n_ubatch=20, runner=on_level)
        assert got.tobytes() == usual.tobytes(), level
    in_floats = chat_logits(name, write_folder(name, tmp_path / "floats"))
    assert relative_error(usual, in_floats) < 3e-3
