"""The budget foretells what loading a model and making its engine take, as the system or the GPU's driver counts it."""

import pytest
import tiny_drafters
import tiny_models
from backend.test_cuda import gpu
from gpu_cases import ARCHITECTURES, DRAFTERS
from harness import tool
from model.test_embedders import IDENTITY, add_dense

# The budget leaves out the engine's stack. Regions are whole pages, and the heap has the weights that are vectors.
STACK_BYTES, HOST_SLACK_BYTES = 8 << 20, 100_000


def write(name, folder):
    """The model, and the arguments that name its drafter."""
    if name not in DRAFTERS:
        return tiny_models.write_folder(name, folder), []
    pair = tiny_drafters.write_pair(name, folder)
    return pair["target"], [pair["spec_type"], *filter(None, [pair.get("drafter")])]


def foretold_and_taken(model, drafter=(), ngl=0, ncmoe=0, n_ctx=4096, n_ubatch=512, cache="i16", env=None):
    lines = tool("budget_check", model, ngl, ncmoe, n_ctx, n_ubatch, cache, *drafter, env=env).stdout.decode()
    return {device: (int(foretold), int(taken)) for device, foretold, taken in map(str.split, lines.splitlines())}


@pytest.mark.parametrize("name", [*ARCHITECTURES, *DRAFTERS])
def test_on_the_cpu(name, tmp_path):
    foretold, taken = foretold_and_taken(*write(name, tmp_path))["CPU"]
    assert foretold == pytest.approx(taken - STACK_BYTES, abs=HOST_SLACK_BYTES) and foretold > 20 * HOST_SLACK_BYTES


def test_with_a_dense_module_after_pooling(tmp_path):
    model = tiny_models.write_folder("bert", tmp_path)
    add_dense(model, 128, 512, IDENTITY, False)  # More than twice the slack.
    foretold, taken = foretold_and_taken(model)["CPU"]
    assert foretold == pytest.approx(taken - STACK_BYTES, abs=HOST_SLACK_BYTES)


def test_with_a_real_model_that_drafts_for_itself(smol):
    foretold, taken = foretold_and_taken(smol, ["draft-simple", smol], n_ctx=0, n_ubatch=2048, cache="q8_0")["CPU"]
    assert foretold == pytest.approx(taken - STACK_BYTES, rel=0.001)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("ngl", "ncmoe", "machine"),
    [(99, 0, {}), (2, 0, {}), (99, 2, {"devices": 2}), (99, 0, {"shared_bytes": 32 << 10})],
    ids=["whole", "part", "two", "cublas"],
)
@pytest.mark.parametrize("name", ["llama", "qwen3moe", "qwen35", "gemma4-e2b", "bert", *DRAFTERS])
def test_on_gpus_to_the_byte(name, ngl, ncmoe, machine, tmp_path):
    found = foretold_and_taken(*write(name, tmp_path), ngl, ncmoe, n_ctx=256, n_ubatch=48, env=gpu(**machine))
    del found["CPU"]
    assert len(found) == machine.get("devices", 1) and any(taken for _, taken in found.values())
    assert [foretold for foretold, _ in found.values()] == [taken for _, taken in found.values()]
