"""Requests with different adapters share steps and a cache, on any device, and keep the bits that they get alone."""

import json

import pytest
import tiny_drafters
from backend.test_cuda import gpu
from forward import F32_CACHE, convert, logits, relative_error
from harness import BUILD, CRIA, run
from mpi import mpirun, needs_mpi
from peft_reference import PROMPT, replay
from tiny_adapters import write_adapter
from tiny_models import write_folder

full = pytest.mark.full


def mixes(model, adapters, n_seeds, *drafting, launcher=(), env=None):
    listed = {"TEST_ADAPTERS": ",".join(map(str, adapters))} | (env or {})
    done = run(*launcher, BUILD / "tests/request_mixes", model, n_seeds, *drafting, env=listed)
    return json.loads(done.stdout.splitlines()[-1])


def with_adapters(case, folder):
    """A recorded adapter, one for every matrix, and one of another rank for a few."""
    model, recorded, _ = replay(case, folder)
    every, few = write_adapter(folder / "every", model), write_adapter(folder / "few", model, r"\.0\.\w+_attn", 17, 1)
    return model, [few, recorded, every]


@pytest.mark.parametrize(
    ("case", "split", "n_seeds"),
    [
        ("saved", None, 1),
        pytest.param("dora", None, 4, marks=full),
        pytest.param("biases", "2", 4, marks=full),
        pytest.param("experts", "2,1", 4, marks=full),
        pytest.param("qwen35", None, 4, marks=full),
        pytest.param("deepseek2", None, 4, marks=full),
    ],
)
def test_mixed_requests_keep_their_bits(case, split, n_seeds, tmp_path):
    model, adapters = with_adapters(case, tmp_path)
    quantised = convert(model, tmp_path / "model.gguf", "Q4_0")
    seen = mixes(quantised, adapters, n_seeds, env={"TEST_SPLIT": split} if split else None)
    assert seen["cached_tokens"] > 0 and seen["drafts"] > 0


@full
def test_mixed_requests_to_a_reranker_keep_their_bits(tmp_path):
    model = write_folder("modernbert-mean-reranker", tmp_path)  # Its head follows pooling.
    mixes(model, [write_adapter(tmp_path / str(seed), model, seed=seed) for seed in range(2)], 2)


def drafted(name, folder):
    pair = tiny_drafters.write_pair(name, folder)
    adapters = [write_adapter(folder / str(seed), pair["target"], seed=seed) for seed in range(2)]
    return pair["target"], adapters, 1, pair["spec_type"], *filter(None, [pair.get("drafter")])


@full
@pytest.mark.parametrize("name", ["eagle3", "mtp", "assistant", "dflash"])
def test_drafters_change_nothing(name, tmp_path):
    assert mixes(*drafted(name, tmp_path))["drafts"] > 0


@full
@needs_mpi
def test_ranks_change_nothing(tmp_path):
    assert mixes(*drafted("eagle3", tmp_path), launcher=(*mpirun(2), "-x", "TEST_ADAPTERS"))["drafts"] > 0


@needs_mpi
def test_ranks_apply_the_adapters_of_the_command_line(tmp_path):
    model, adapters = with_adapters("saved", tmp_path)
    lora, output = ("--lora", ",".join(map(str, adapters))), tmp_path / "logits.npy"
    tokens = ("--tokens", ",".join(map(str, PROMPT)), "-t", 1)
    run(*mpirun(2), CRIA, "logits", "-m", model, *lora, *tokens, "-ts", "1,1", "-o", output)
    assert output.read_bytes().endswith(logits(model, *lora, tokens=PROMPT).tobytes())


@pytest.mark.cuda
@pytest.mark.parametrize("case", ["saved", "dora", "experts", pytest.param("deepseek2", marks=full)])
def test_a_gpu_agrees_with_the_cpu(case, tmp_path):
    model, adapters = with_adapters(case, tmp_path)
    lora = ("--lora-scaled", ",".join(f"{path}:{scale}" for path, scale in zip(adapters, (-0.5, 0.75, 1), strict=True)))

    def on_gpu(*flags):
        return logits(model, "-ngl", 99, *F32_CACHE, *flags, tokens=PROMPT[:6], env=gpu())

    got, plain = on_gpu(*lora), on_gpu()
    assert relative_error(got, logits(model, *lora, *F32_CACHE, tokens=PROMPT[:6])) < 3e-3 < relative_error(got, plain)
    assert on_gpu(*lora, "-ub", 2).tobytes() == got.tobytes()
    assert on_gpu(*lora, "--lora-init-without-apply").tobytes() == plain.tobytes()
