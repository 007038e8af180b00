"""Adapters against PEFT itself, on a real model too, and the files that llama.cpp's converter makes of them."""

import sys

import pytest
from forward import F32_CACHE, convert, logits, mean_kl, relative_error
from harness import cria, run
from peft_reference import ALL, CASES, PROMPT, ROWS, replay, run_with_peft, save_with_peft
from tiny_models import write_folder

pytestmark = pytest.mark.full
MOST_KL = 2e-5

TIED = {"ensure_weight_tying": True}
UNRECORDED = {
    "tied-lora": ("llama", {"target_modules": ["embed_tokens", "q_proj"]} | TIED),
    "tied-saved": ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]} | TIED),
    "scaled-table": ("gemma3", {"target_modules": ["embed_tokens", "lm_head"]}),
    "gemma4": ("gemma4-e2b", ALL),
    "qwen3next": ("qwen3next", ALL),
    "granite": ("granite4-dense", ALL),
    "olmo2": ("olmo2", ALL | {"init_lora_weights": "orthogonal"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_recordings_are_pefts(case, tmp_path):
    model, adapter, recorded = replay(case, tmp_path)
    assert relative_error(recorded, run_with_peft(model, adapter)[ROWS]) < 1e-5


@pytest.mark.parametrize("case", UNRECORDED)
def test_other_settings_and_families(case, tmp_path):
    name, settings = UNRECORDED[case]
    model = write_folder(name, tmp_path)
    adapter = save_with_peft(model, tmp_path / "adapter", **settings)
    want = run_with_peft(model, adapter)
    got, plain = (logits(model, *F32_CACHE, *flags, tokens=PROMPT) for flags in (("--lora", adapter), ()))
    # Granite's logits are so flat that it is within MOST_KL even without the adapter.
    assert mean_kl(want, got) < min(MOST_KL, mean_kl(want, plain) / 1000)


@pytest.mark.parametrize("settings", [{"use_rslora": True}, {"use_dora": True}], ids=["rslora", "dora"])
def test_a_real_model(settings, smol, tmp_path):
    text = b"A cria is a young llama or alpaca. It can stand within an hour of its birth, and is weaned at six months."
    tokens = [
        int(token)
        for token in cria("tokenize", "-m", smol, stdin=text).stdout.strip(b"[]\n").replace(b",", b" ").split()
    ]
    adapter = save_with_peft(smol, tmp_path / "adapter", r=16, lora_alpha=16, **ALL, **settings)
    want = run_with_peft(smol, adapter, tokens)
    divergence = mean_kl(want, logits(smol, "--lora", adapter, tokens=tokens))
    print(f"KL divergence {divergence:.2g}")
    assert divergence < MOST_KL and mean_kl(want, logits(smol, tokens=tokens)) > 1e-3


def test_the_converters_file_gives_the_bits_of_its_folder(llama_cpp, smol, tmp_path):
    """It permutes the rows of queries and keys, and turns the embeddings' A round."""
    targets = {"target_modules": ["embed_tokens", "q_proj", "k_proj", "down_proj"]}
    adapter, converted = save_with_peft(smol, tmp_path / "adapter", **targets), tmp_path / "adapter.gguf"
    script = llama_cpp / "convert_lora_to_gguf.py"
    run(sys.executable, script, adapter, "--base", smol, "--outtype", "f32", "--outfile", converted)
    model = convert(smol, tmp_path / "model.gguf", "Q8_0")
    got, want, plain = (logits(model, *f, tokens=PROMPT[:8]) for f in (("--lora", converted), ("--lora", adapter), ()))
    assert got.tobytes() == want.tobytes() != plain.tobytes()
