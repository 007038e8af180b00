"""Instruction sets that this CPU may lack give its bits: Arm's under qemu, and x86's on emulated instructions."""

import functools

import pytest
import tiny_sight
from forward import convert
from harness import BUILD, ROOT, run, tool
from tiny_models import GENERATORS, TOKENS, write_folder
from tower_runs import chat_logits

pytestmark = pytest.mark.levels

# A CPU of each kind, so that finding the level is tested too.
ARM_CPUS = {"arm-portable": "cortex-a53", "neon": "neoverse-n1", "i8mm": "max"}
X86_LEVELS = ["avx-vnni", "avx512", "avx512-vnni", "amx"]


def run_on(level, program, *arguments, stdin=b""):
    if level in X86_LEVELS:
        return run(BUILD / "tests" / "levels" / program, *arguments, stdin=stdin, env={"CRIA_CPU": level})
    qemu = ["qemu-aarch64", "-cpu", ARM_CPUS[level], "-L", "/usr/aarch64-linux-gnu"]
    return run(*qemu, ROOT / "build-arm" / program, *arguments, stdin=stdin)


def assert_same_logits(levels, model, cache, n_tokens):
    arguments = (model, cache, *TOKENS[:n_tokens])
    expected = tool("sampled_logits", *arguments).stdout
    assert expected
    for level in levels:
        done = run_on(level, "sampled_logits", *arguments)
        assert done.stdout == expected, level
        assert done.stderr.split() == [b"CPU", level.removeprefix("arm-").encode()]


@pytest.mark.parametrize(
    ("level", "program"),
    [("i8mm", "test_matrix"), ("i8mm", "test_simd"), ("amx", "test_matrix"), ("amx", "test_stepping_down")],
)
def test_kernels(level, program):
    run_on(level, program)


@pytest.mark.parametrize("name", GENERATORS)
def test_every_architecture(tmp_path, name):
    assert_same_logits(["i8mm", "avx512"], write_folder(name, tmp_path), "i16", 40)


@pytest.mark.parametrize(
    ("mix", "cache"), [("F16", "i16"), ("Q8_0", "i16"), ("Q4_0", "f16"), ("Q4_K_M", "q8_0"), ("Q5_K_M", "i16")]
)
def test_quantised_weights_and_cache(tmp_path, mix, cache):
    folder = write_folder("llama", tmp_path, hidden_size=256, intermediate_size=512)
    assert_same_logits([*ARM_CPUS, *X86_LEVELS], convert(folder, tmp_path / "model.gguf", mix), cache, 19)


@pytest.mark.parametrize("name", ["smolvlm", "gemma4-e2b", "qwen25vl", "qwen3vl", "mistral3"])
def test_images_in_towers_of_halves(tmp_path, name):
    folder = tiny_sight.in_halves(tiny_sight.write_folder(name, tmp_path))
    settings = {"cache_type": "i16", "max_tokens": 30}  # So that the pictures are resized, too.
    expected = chat_logits(name, folder, **settings)
    for level in [*ARM_CPUS, *X86_LEVELS]:
        got = chat_logits(name, folder, runner=functools.partial(run_on, level), **settings)
        assert got.tobytes() == expected.tobytes(), level
