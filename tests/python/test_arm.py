"""An Arm build, under qemu, gives this machine's bits. tools/build-arm makes it."""

import pytest
from forward import convert
from harness import ROOT, run, tool
from tiny_models import GENERATORS, TOKENS, write_folder

ARM = ROOT / "build-arm"
pytestmark = [pytest.mark.full, pytest.mark.skipif(not ARM.exists(), reason="tools/build-arm has not been run")]


def on_arm(program, *arguments, cpu="max", **options):
    return run("qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", ARM / program, *arguments, **options)


def assert_same_logits(model, cache, n_tokens, cpu="max"):
    arguments = (model, cache, *TOKENS[:n_tokens])
    expected = tool("sampled_logits", *arguments).stdout
    assert expected and on_arm("sampled_logits", *arguments, cpu=cpu).stdout == expected


@pytest.mark.parametrize("program", ["test_matrix", "test_simd"])
def test_kernels(program):
    on_arm(program)


@pytest.mark.parametrize("name", GENERATORS)
def test_every_architecture(tmp_path, name):
    assert_same_logits(write_folder(name, tmp_path), "f16", 40)


@pytest.mark.parametrize("cpu", ["max", "cortex-a53"], ids=["neon", "portable"])
@pytest.mark.parametrize("mix", ["F16", "Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M"])
def test_quantised_weights_and_cache(tmp_path, mix, cpu):
    folder = write_folder("llama", tmp_path, hidden_size=256, intermediate_size=512)
    assert_same_logits(convert(folder, tmp_path / "model.gguf", mix), "q8_0", 9, cpu)
