"""What the families with delta rules have beyond their tiny models: other layouts, n-grams, and refusals."""

import numpy as np
import pytest
from files import assert_refused, read_keys, read_tensors, rewrite
from forward import F32_CACHE, convert, logits, relative_error
from harness import cria
from tiny_models import CONFIGS, TOKENS, write_folder
from tiny_reference import compute
from tiny_weights import make_weights


def as_gguf(name, scratch):
    return convert(write_folder(name, scratch), scratch / "model.gguf", "F32")


def test_the_first_files_of_qwen3_next_give_the_same_bits(tmp_path):
    model, weights, changes = as_gguf("qwen3next", tmp_path), make_weights(CONFIGS["qwen3next"]), {}
    for layer in (0, 2):
        changes[f"blk.{layer}.ssm_in.weight"] = weights[f"model.layers.{layer}.linear_attn.in_proj_qkvz.weight"]
        changes |= dict.fromkeys((f"blk.{layer}.attn_qkv.weight", f"blk.{layer}.attn_gate.weight"))
    first = rewrite(model, tmp_path / "first.gguf", {"qwen3next.attention.recurrent_layers": None}, changes)
    assert logits(first).tobytes() == logits(model).tobytes()


def test_a_file_of_ling_3_tells_llama_cpp_the_width_of_its_shared_expert(tmp_path):
    model = write_folder("ling3", tmp_path, moe_shared_expert_intermediate_size=96)
    keys = read_keys(convert(model, tmp_path / "model.gguf", "F32"))
    assert keys["bailingmoe3.expert_shared_feed_forward_length"][1] == 96


MERGED = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
    "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
}


def test_merged_projections_give_the_same_bits(tmp_path):
    model = convert(write_folder("qwen4exp", tmp_path, ple_layer_ids=[]), tmp_path / "model.gguf", "F32")
    tensors, changes = read_tensors(model), {}
    for both, parts in MERGED.items():
        names = [f"blk.0.{part}.weight" for part in parts]
        changes |= dict.fromkeys(names) | {f"blk.0.{both}.weight": np.concatenate([tensors[n].data for n in names])}
    assert logits(rewrite(model, tmp_path / "merged.gguf", tensors=changes)).tobytes() == logits(model).tobytes()


@pytest.mark.full
def test_ngrams_start_afresh_after_the_end_of_a_text(tmp_path):
    folder, end = write_folder("qwen4exp", tmp_path), 2
    tokens = [*TOKENS[:5], end, *TOKENS[5:9], end, end, TOKENS[9], end, *TOKENS[10:20]]
    want = compute("qwen4exp", folder, tokens)["logits"]
    assert relative_error(logits(folder, "-ub", 3, *F32_CACHE, tokens=tokens), want) < 1e-4


def in_glm(**settings):
    return {"text_config": CONFIGS["glm53-flash"]["text_config"] | settings}


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("qwen3next", {"norm_topk_prob": False}, "norm_topk_prob is false"),
        ("qwen3next", {"linear_key_head_dim": 512}, "in_proj_qkvz.weight does not fit"),
        ("qwen4exp", {"output_gate_type": "silu"}, "output_gate_type is silu"),
        ("qwen4exp", {"ple_layer_ids": [1, 3]}, "ple_layer_ids must name one"),
        ("qwen4exp", {"split_ngram_parts": 4}, "shard_3.weight is missing"),
        ("qwen4exp", {"heads_per_ngram": 3}, "entry 4 of ple.head_offsets"),
        ("qwen4exp", {"hc_count": 100}, "the limit is 16"),
        ("ling3", {"kda_safe_gate": False}, "kda_safe_gate is false"),
        ("ling3", {"kda_lower_bound": 5}, "kda_lower_bound must be a negative number"),
        ("glm53-flash", in_glm(index_kpool_always_select_tail=False), "select_tail is false"),
        ("glm53-flash", in_glm(indexer_types=["full", "shared", "full"]), "indexer_types"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(name, settings, words, tmp_path):
    folder = write_folder(name, tmp_path, make_weights(CONFIGS[name]), **settings)
    assert_refused(cria("logits", "-m", folder, "--tokens", "3,4", "-o", "/dev/null", check=False), words)
