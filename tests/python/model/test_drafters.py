"""Each neural drafter computes what its authors' code does, and one that does not fit its target is refused."""

import random
import re

import numpy as np
import pytest
from drafter_reference import RECORDED, sample
from drafting import JOB, error_against, scripted_outputs
from forward import convert
from gguf import GGUFReader
from harness import cria
from model.test_model_refusals import rewrite
from tiny_drafters import CONFIGS, DRAFTERS, TAPS, VOCABULARY, write_drafter, write_pair, write_target
from tiny_models import FULL, N_VOCAB, SLIDING, write_folder

TOLERANCE = 1e-4


def error_of(name, setup, **options):
    """Against the recording."""
    outputs = scripted_outputs(setup, **options)
    return error_against(np.load(RECORDED)[name], {anchor: sample(rows, anchor) for anchor, rows in outputs.items()})


@pytest.mark.parametrize("name", DRAFTERS)
def test_logits_match_the_recorded_reference(name, tmp_path):
    assert error_of(name, write_pair(name, tmp_path)) < TOLERANCE


@pytest.mark.parametrize(
    "name",
    ["eagle3", "eagle3-speculators", "dflash-z-lab-sliding", "dflash-2", "dspark", "dspark-gemma4", "assistant", "mtp"],
)
def test_a_gguf_gives_the_logits_of_its_folder(name, tmp_path):
    setup = write_pair(name, tmp_path)
    files = {key: convert(setup[key], tmp_path / f"{key}.gguf", "F32") for key in setup.keys() - {"spec_type"}}
    assert error_of(name, setup | files) < TOLERANCE


def test_a_block_is_not_causal_where_a_file_of_llama_cpp_says_so(tmp_path):
    setup = write_pair("dflash-2", tmp_path)
    own = convert(setup["drafter"], tmp_path / "own.gguf", "F32")
    ours_alone = ["attention.causal_in_block", "sample_from_anchor", "rope.pairs_neighbours", "target_block_count"]
    theirs = rewrite(own, tmp_path / "theirs.gguf", {f"dflash.{key}": None for key in ours_alone})
    assert error_of("dflash-2", setup | {"drafter": theirs}) < TOLERANCE


def test_an_mtp_head_may_have_a_file_of_its_own(tmp_path):
    target = write_target("mtp", tmp_path)
    whole = convert(target, tmp_path / "whole.gguf", "F32")
    layers = [tensor.name for tensor in GGUFReader(whole).tensors if re.match(r"blk\.[012]\.", tensor.name)]
    head = rewrite(whole, tmp_path / "head.gguf", tensors=dict.fromkeys(layers))
    assert error_of("mtp", {"target": target, "drafter": head, "spec_type": None}) < TOLERANCE


@pytest.mark.parametrize("name", ["eagle3", "dspark", "mtp"])
def test_a_drafter_is_quantised_unless_told_otherwise(name, tmp_path):
    assert TOLERANCE < error_of(name, write_pair(name, tmp_path), draft_quant=None) < 0.05


def changed_in(name, **settings):
    return {"dflash_config": CONFIGS[name]["dflash_config"] | settings}


ONE_TAP_LATE = [TAPS[0], TAPS[1] + 1, TAPS[2]]
# What a loader would make of the file if it took the offsets for tokens.
AS_TOKENS = {"d2t": VOCABULARY - 2 * np.arange(len(VOCABULARY))}


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("eagle3", {"eagle_aux_hidden_state_layer_ids": ONE_TAP_LATE}),
        ("dflash", {"aux_hidden_state_layer_ids": ONE_TAP_LATE}),
        ("dspark-deepspec", {"target_layer_ids": [-1, 0, 1, 3, 4]}),
        ("dflash", {"sample_from_anchor": True}),
        ("dflash-deepspec", {"sample_from_anchor": False, "block_size": JOB["n_guesses"] + 1}),
        ("dspark", {"sample_from_anchor": False, "block_size": JOB["n_guesses"] + 1}),
        ("dflash", {"is_causal": True}),
        ("eagle3", {"norm_before_residual": True}),
        ("eagle3", {"norm_output": True}),
        ("eagle3-speculators", {"norm_output": False}),
        ("dflash-2", {"is_causal": True}),
        ("dflash-2", changed_in("dflash-2", selector_top_k=N_VOCAB)),
        ("dflash-muse", {"sliding_window_non_causal": False}),
        ("eagle3", {"weights": AS_TOKENS}),
        ("dspark", {"weights": AS_TOKENS}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_planted_fault_fails_the_comparison(name, fault, tmp_path):
    assert error_of(name, write_pair(name, tmp_path, **fault)) > 100 * TOLERANCE


# ---- Refusals ----


def attempt(target, *flags):
    """The message of a refusal, or None if the pair ran."""
    done = cria("run", "-m", target, *flags, "-p", "hello", "-n", 4, "-c", 128, "-t", 1, check=False, timeout=120)
    message = done.stderr.decode()
    assert done.returncode in (0, 1, 2), f"exited with {done.returncode}: {message}"
    assert done.returncode == 0 or (message.count("\n") == 1 and not done.stdout), message
    return message if done.returncode else None


@pytest.mark.parametrize(
    ("name", "target", "words"),
    [
        ("eagle3", {"vocab_size": 320}, "vocabulary is 300, and this one's is 320"),
        ("dspark-deepspec", {"vocab_size": 320}, "vocabulary is 300, and this one's is 320"),
        ("eagle3", {"hidden_size": 64}, "width is 128, and this one's is 64"),
        ("dflash-z-lab", {"hidden_size": 64}, "width is 128, and this one's is 64"),
        ("assistant", {"hidden_size": 64}, "width is 128, and this one's is 64"),
        ("assistant", {"global_head_dim": 32}, "width of a head is 64, and this one's is 32"),
        ("dflash", {"num_hidden_layers": 5}, "taps the input of layer 6, and the target has 5 layers"),
        ("dflash-z-lab", {"num_hidden_layers": 8}, "number of layers is 7, and this one's is 8"),
    ],
)
def test_a_drafter_for_another_target_is_refused(name, target, words, tmp_path):
    assert words in attempt(write_target(name, tmp_path, **target), "-md", write_drafter(name, tmp_path))


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("dflash", {"architectures": ["DFlash9DraftModel"]}, "does not know the drafter DFlash9DraftModel"),
        ("dflash-2", changed_in("dflash-2", conv_group_size=24), "conv_group_size is 24, which does not divide"),
        ("dflash-2", changed_in("dflash-2", conv_kernel_size=2), "attn_conv_proj has 48 rows"),
        ("dspark-gemma4", {"layer_types": [SLIDING, FULL]}, 'layer_types has "sliding_attention"'),
        ("dspark", {"markov_head_type": "rnn"}, "markov_head_type is rnn"),
        ("eagle3", {"fc_norm": True}, "tensor fc_norm.0.weight is missing"),
        ("eagle3", {"eagle_aux_hidden_state_layer_ids": TAPS[:2]}, "takes 384 features, but it has 2 taps"),
        ("eagle3", {"weights": {"fc_norm.0.weight": np.ones(128, np.float32)}}, "unknown tensor fc_norm.0.weight"),
        ("eagle3", {"weights": {"d2t": VOCABULARY + N_VOCAB}}, "and the target has 300 tokens"),
        ("eagle3", {"weights": {"d2t": -np.arange(len(VOCABULARY))}}, "gives token 0 twice"),
        ("dflash", {"mask_token_id": N_VOCAB}, "mask_token_id must be one of its 300 tokens"),
    ],
)
def test_an_unknown_variant_or_a_damaged_drafter_is_refused(name, changes, words, tmp_path):
    assert words in attempt(write_target(name, tmp_path), "-md", write_drafter(name, tmp_path, **changes))


def test_a_draft_model_needs_the_targets_vocabulary(tmp_path):
    target, other = write_folder("llama", tmp_path), write_folder("qwen3", tmp_path)
    assert attempt(target, "-md", other) is None
    assert attempt(target, "-md", write_folder("qwen2", tmp_path, vocab_size=288)) is None
    assert attempt(target, "-md", write_folder("qwen2", tmp_path, vocab_size=320)) is None
    assert "has 1000 tokens and the target's 300" in attempt(
        target, "-md", write_folder("qwen2", tmp_path, vocab_size=1000)
    )
    assert "encoder" in attempt(target, "-md", write_folder("bert", tmp_path))
    vocabulary = other / "tokenizer.json"
    vocabulary.write_text(vocabulary.read_text().replace('"~"', '"~~"'))
    assert 'is "~~" and the target\'s "~"' in attempt(target, "-md", other)


def test_flags_that_cannot_be_honoured_are_refused(tmp_path):
    target, drafter = write_target("dflash", tmp_path), write_drafter("dflash", tmp_path)
    for flags, words in [
        (("--spec-type", "medusa"), '--spec-type has "medusa"'),
        (("--spec-type", "draft-mtp"), "has no draft-mtp of its own"),
        (("--spec-type", "draft-eagle3", "-md", drafter), "it is a draft-dflash, not a draft-eagle3"),
        (("--spec-type", "none", "-md", drafter), "does not use one"),
        (("--spec-draft-n-min", 4, "-md", drafter), "block holds 3 guesses"),
        (("--spec-draft-n-max", 65), "at most 64"),
        (("--spec-draft-quant", "Q9", "-md", drafter), "Q9"),
    ]:
        assert words in attempt(target, *flags)
    assert "-md" in attempt(drafter)


def with_one_number_changed(config, rng):
    key = rng.choice([key for key, value in config.items() if not isinstance(value, str)])
    odd = rng.choice([0, 1, -1, 2, 33, 2**31, 2**62, 0.5, None, [], [0] * 17])
    if isinstance(config[key], dict):
        return {key: config[key] | with_one_number_changed(config[key], rng)}
    return {key: [*config[key][1:], odd] if isinstance(config[key], list) and rng.random() < 0.5 else odd}


@pytest.mark.sanitized
@pytest.mark.parametrize("n_tries", [8, pytest.param(100, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["eagle3-normed", "dspark", "dflash-z-lab-sliding", "dflash-2", "assistant"])
def test_no_number_in_a_drafters_config_crashes(name, n_tries, tmp_path):
    rng, target = random.Random(n_tries), write_target(name, tmp_path)
    always = ("--spec-draft-n-min", 1, "--spec-draft-n-max", 1)
    changes = (with_one_number_changed(CONFIGS[name], rng) for _ in range(n_tries))
    outcomes = [attempt(target, "-md", write_drafter(name, tmp_path, **change), *always) for change in changes]
    assert any(outcomes)
