"""The drafters against their authors' code itself and llama.cpp's converter, and drafters trained for a real model."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from drafter_reference import RECORDED, compute, sample
from drafting import ANCHORS, drafts_of, error_against, scripted_outputs, trace
from families import gathered
from harness import ROOT, run
from llama_cpp_peer import Peer
from model.test_drafters import error_of
from tiny_drafters import DRAFTERS, write_pair
from tiny_models import CONFIGS, N_VOCAB, make_tokenizer, write_folder
from tiny_weights import make_weights

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", DRAFTERS)
def test_every_logit_matches_the_reference_and_the_recording_is_current(name, tmp_path):
    setup = write_pair(name, tmp_path)
    reference = compute(name, setup)
    error = error_against(reference, scripted_outputs(setup))
    print(name, error)
    assert error < 1e-4
    assert (
        error_against(np.load(RECORDED)[name], dict(zip(ANCHORS, map(sample, reference, ANCHORS), strict=True))) < 1e-5
    )


def test_the_converter_of_llama_cpp_writes_the_same_drafters(llama_cpp, tmp_path):
    names = ["eagle3", "eagle3-normed", "dflash-z-lab", "dspark", "assistant", "mtp"]
    setups = {name: write_pair(name, tmp_path / name) for name in names}
    for setup in setups.values():
        if "drafter" in setup:
            (setup["drafter"] / "target").symlink_to(setup["target"])
            for name in ("tokenizer.json", "tokenizer_config.json"):
                shutil.copy(setup["target"] / name, setup["drafter"])
    filled = make_tokenizer()  # The converter cuts Gemma's embedding down to the tokenizer.
    filled.add_special_tokens([f"<unused{index}>" for index in range(filled.get_vocab_size(), N_VOCAB)])
    filled.save(str(setups["assistant"]["drafter"] / "tokenizer.json"))
    files = {setup.get("drafter", setup["target"]): tmp_path / f"{name}.gguf" for name, setup in setups.items()}
    Peer(llama_cpp, tmp_path).convert(files, tiny=True)
    for name, setup in setups.items():
        key = "drafter" if "drafter" in setup else "target"
        assert error_of(name, setup | {key: files[setup[key]]}) < 1e-4, name


def test_the_converter_of_llama_cpp_writes_the_same_heads(llama_cpp, tmp_path):
    names = ["qwen3next", "nemotron-moe", "glm47-flash", "glm4moe", "glm-ocr", "glm5", "step35", "ling3"]
    published_as = {"nemotron-moe": {"norm_eps": 1e-5}} | gathered("PUBLISHED_AS")
    files = {name: tmp_path / f"{name}.gguf" for name in names}
    folders = {n: write_folder(n, tmp_path, make_weights(CONFIGS[n]), **published_as.get(n, {})) for n in names}
    Peer(llama_cpp, tmp_path).convert({folders[name]: files[name] for name in names}, tiny=True)
    errors = {name: error_of(f"mtp-{name}", {"target": files[name], "spec_type": "draft-mtp"}) for name in names}
    assert max(errors.values()) < 1e-4, errors


# ---- Trained for a real model ----


@pytest.fixture(scope="module")
def trained(smol, tmp_path_factory):
    """Training takes about 12 minutes of one core. CRIA_TRAINED_DRAFTERS may name an earlier run's folder."""
    if "CRIA_TRAINED_DRAFTERS" in os.environ:
        return Path(os.environ["CRIA_TRAINED_DRAFTERS"])
    folder = tmp_path_factory.mktemp("trained")
    (folder / "prompts.txt").write_bytes(run(sys.executable, ROOT / "bench" / "narrow_prompts.py").stdout)
    run(sys.executable, ROOT / "tools" / "train_drafter.py", smol, folder / "prompts.txt", folder, timeout=4 * 3600)
    return folder


def held_out_run(smol, folder, n_prompts=None, **options):
    held_out = json.loads((folder / "held_out.json").read_text())
    setup = {"target": smol, "drafter": folder, "spec_type": f"draft-{folder.name}"}
    lengths = {"n_guesses": held_out["guesses"], "max_tokens": held_out["answer_tokens"], "ignore_eos": False}
    return held_out, trace(setup, held_out["prompts"][:n_prompts], n_ctx=4096, **lengths, **options)


@pytest.mark.parametrize("kind", ["eagle3", "dflash", "dspark"])
def test_a_trained_drafter_does_as_well_as_its_trainer_expects(kind, smol, trained):
    held_out, results = held_out_run(smol, trained / kind, at_once=16)
    # The prompt's step yields the first token, and has no draft.
    tokens_per_step = sum(len(result["tokens"]) - 1 for result in results) / sum(r["steps"] - 1 for r in results)
    print(kind, tokens_per_step, held_out["tokens_per_step"])
    assert tokens_per_step > 1.5
    assert tokens_per_step == pytest.approx(held_out["tokens_per_step"], rel=0.05)


@pytest.mark.parametrize("kind", ["eagle3", "dflash", "dspark"])
def test_two_real_prompts_at_once_get_the_drafts_that_they_get_alone(kind, smol, trained):
    def outcomes(**options):
        _, results = held_out_run(smol, trained / kind, 2, **options)
        return [(drafts_of(result), result["accepted"], result["drafted"], result["events"]) for result in results]

    alone = outcomes()
    print(kind, [outcome[1:3] for outcome in alone])
    assert all(accepted > 10 for _, accepted, _, _ in alone)
    assert outcomes(at_once=2, unified=True) == alone
    assert outcomes(at_once=2, unified=False) == alone
