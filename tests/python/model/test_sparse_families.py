"""DeepSeek V3 and its followers, in the other forms in which they are published. Each is compared with a folder of a
kind that test_models.py holds to transformers."""

import json

import gguf
import numpy as np
import pytest
from families import minimax_m3, step35
from families.deepseek2 import MSCALE, latent
from files import assert_refused, read_tensors
from forward import convert, logits, relative_error
from harness import cria
from llama_cpp_peer import Peer
from model.test_foreign_files import difference, foreign
from tiny_configs import FULL, SLIDING
from tiny_models import CONFIGS, TOKENS, write_folder
from tiny_reference import compute, load
from tiny_weights import make_weights

Q4_0 = gguf.GGMLQuantizationType.Q4_0
NARROW = {"hidden_size": 32, "intermediate_size": 32} | latent(1, 32, 32, 32, 32, 32)
V3_LAYERS = {"num_hidden_layers": 61, "first_k_dense_replace": 60, "n_routed_experts": 256}
LIKE_GLM_52 = {
    "num_hidden_layers": 7,
    "max_position_embeddings": 2**20,
    "indexer_types": ["full"] * 3 + ["shared"] * 3 + ["full"],
}


def try_to_convert(model, scratch):
    return cria("convert", model, scratch / "model.gguf", check=False)


@pytest.mark.parametrize(
    ("name", "settings", "lost"),
    [
        ("glm47-flash", {}, ["expert_gating_func"]),
        (
            "deepseek-v3",
            NARROW | V3_LAYERS | {"n_group": 8, "topk_group": 4, "num_experts_per_tok": 8},
            ["expert_group_count", "expert_group_used_count"],
        ),
        ("mistral4", {}, ["attention.temperature_scale", "attention.temperature_length"]),
        ("glm5", {}, ["attention.indexer.types"]),
        ("mimo2", {}, ["rope.dimension_count_swa"]),
        ("laguna-xs", {}, ["attention.sliding_window_pattern"]),
    ],
)
def test_settings_that_a_converter_left_out_are_restored(name, settings, lost, tmp_path):
    folder = write_folder(name, tmp_path, **settings)
    assert difference(name, foreign(folder, dict.fromkeys(lost)), folder) == 0


def test_a_file_of_glm_52_that_repeats_its_indexers_still_shares_their_choice(tmp_path):
    repeated = make_weights(CONFIGS["glm5"] | LIKE_GLM_52 | {"indexer_types": ["full"] * 7})
    model = foreign(write_folder("glm5", tmp_path, repeated, **LIKE_GLM_52), {"attention.indexer.types": None})
    assert np.array_equal(logits(model, "-c", 512), logits(write_folder("glm5", tmp_path, **LIKE_GLM_52), "-c", 512))


def test_mimo_may_have_its_projections_in_one_matrix(tmp_path):
    folder = write_folder("mimo2", tmp_path)
    apart, tensors = read_tensors(convert(folder, tmp_path / "apart.gguf", "F32")), {}
    for layer in range(2):
        names = [f"blk.{layer}.attn_{part}.weight" for part in "qkv"]
        tensors[f"blk.{layer}.attn_qkv.weight"] = np.concatenate([apart[name].data for name in names])
        tensors |= dict.fromkeys(names)
    assert difference("mimo2", foreign(folder, {}, tensors), folder) == 0


def with_whole_latent_matrices(folder, **keys):
    """As llama.cpp's converter wrote DeepSeek at first."""
    c, weights, tensors = CONFIGS["deepseek-v3"], make_weights(CONFIGS["deepseek-v3"]), {}
    for layer in range(c["num_hidden_layers"]):
        tensors[f"blk.{layer}.attn_kv_b.weight"] = weights[f"model.layers.{layer}.self_attn.kv_b_proj.weight"]
        tensors |= dict.fromkeys(f"blk.{layer}.attn_{part}_b.weight" for part in "kv")
    widths = {"key_length": c["qk_nope_head_dim"] + c["qk_rope_head_dim"], "value_length": c["v_head_dim"]}
    keys = widths | {"head_count_kv": 4, "key_length_mla": None, "value_length_mla": None} | keys
    return foreign(folder, {f"attention.{key}": value for key, value in keys.items()}, tensors)


def test_an_older_file_of_deepseek_gives_the_same_bits(tmp_path):
    folder = write_folder("deepseek-v3", tmp_path)
    older = with_whole_latent_matrices(folder)
    assert difference("deepseek-v3", older, folder) == 0
    assert difference("deepseek-v3", convert(older, tmp_path / "newer.gguf", "F32"), folder) == 0


def test_and_when_quantised_those_of_its_values(tmp_path):
    older = with_whole_latent_matrices(write_folder("deepseek-v3", tmp_path))
    reader, paths = gguf.GGUFReader(older), {}
    for kind in ["blocks", "values"]:
        paths[kind] = tmp_path / f"{kind}.gguf"
        writer = gguf.GGUFWriter(paths[kind], "deepseek2")
        for key, field in reader.fields.items():
            if not key.startswith(("GGUF.", "general.architecture")):
                writer.add_key_value(key, field.contents(), *field.types)
        for tensor in reader.tensors:
            if "attn_kv_b" not in tensor.name:
                writer.add_tensor(tensor.name, tensor.data)
            elif kind == "blocks":
                writer.add_tensor(tensor.name, gguf.quantize(tensor.data, Q4_0), raw_dtype=Q4_0)
            else:
                writer.add_tensor(tensor.name, gguf.dequantize(gguf.quantize(tensor.data, Q4_0), Q4_0))
        writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    got, want = (read_tensors(convert(path, path.with_suffix(".f32"), "F32")) for path in paths.values())
    assert np.array_equal(got["blk.1.attn_v_b.weight"].data, want["blk.1.attn_v_b.weight"].data)
    assert np.array_equal(got["blk.1.attn_k_b.weight"].data, np.float16(want["blk.1.attn_k_b.weight"].data))
    assert np.median(np.abs(logits(paths["blocks"]) - logits(paths["values"]))) < 0.02 * logits(older).std()


@pytest.mark.parametrize("keys", [{"head_count": 0}, {"head_count": 5}, {"value_length": 96}, {"value_length": 999}])
def test_and_is_refused_if_its_sizes_do_not_fit(keys, tmp_path):
    older = with_whole_latent_matrices(write_folder("deepseek-v3", tmp_path), **keys)
    assert_refused(cria("run", "-m", older, "-p", "a", check=False), "layer 0")


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


STEP_AS_SAVED = without(step35.TEXT, "rope_theta", "partial_rotary_factors", "rope_scaling", "moe_top_k") | {
    "attention_other_setting": None,
    "num_sliding_attention_heads": 6,
    "num_experts_per_tok": 2,
    "rope_parameters": {
        FULL: step35.TEXT["rope_scaling"] | {"rope_theta": 5e4, "partial_rotary_factor": 0.5},
        SLIDING: {"rope_type": "default", "rope_theta": 1e3, "partial_rotary_factor": 1.0},
    },
}
M3_AS_SAVED = without(minimax_m3.TEXT, "sparse_attention_config") | {
    "layer_types": [FULL, "indexed_attention"],
    "index_n_heads": 2,
    "index_head_dim": 64,
    "index_block_size": 8,
    "index_topk_blocks": 5,
}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("glm5", {"indexer_types": None, "index_topk_pattern": "FSF"}),
        ("glm5", {"indexer_types": None, "index_topk_freq": 2, "index_skip_topk_offset": 1}),
        ("step35", {"text_config": STEP_AS_SAVED}),
        ("minimax-m3", {"text_config": M3_AS_SAVED}),
        ("minimax-m3", {"text_config": without(minimax_m3.TEXT, "model_type")}),
        ("minimax-m2", {"rotary_dim": None, "partial_rotary_factor": 0.5}),
        ("mimo2", {"hybrid_layer_pattern": None, "sliding_window_size": None, "sliding_window": 25}),
    ],
)
def test_other_spellings_of_a_config_give_the_same_bits(name, settings, tmp_path):
    respelt = write_folder(name, tmp_path / "respelt", make_weights(CONFIGS[name]), **settings)
    assert difference(name, respelt, write_folder(name, tmp_path)) == 0


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("glm5", {"rope_interleave": False}, "rope_interleave"),
        ("laguna-xs", {"moe_apply_router_weight_on_input": True}, "moe_apply_router_weight_on_input"),
        ("laguna-xs", {"num_attention_heads_per_layer": [4]}, "num_attention_heads_per_layer must list 2 layers"),
        ("minimax-m3", minimax_m3.with_indexer(score_type="mean"), "sparse_score_type"),
        ("minimax-m3", minimax_m3.with_indexer(attention_freq=[1, 1]), "layer 0 an indexer"),
        ("step35", {"text_config": step35.TEXT | {"swiglu_limits": [0, "7", 0]}}, "swiglu_limits"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(name, settings, words, tmp_path):
    folder = write_folder(name, tmp_path, make_weights(CONFIGS[name]), **settings)
    assert_refused(try_to_convert(folder, tmp_path), words)


def test_the_routing_of_deepseek_v2_is_refused(tmp_path):
    keys = {"expert_gating_func": 1, "expert_weights_norm": None, "expert_count": 160}
    model = foreign(write_folder("deepseek-v3", tmp_path), keys)
    assert_refused(cria("run", "-m", model, "-p", "a", check=False), "DeepSeek V2")


@pytest.mark.parametrize(
    ("name", "key", "limit"),
    [
        ("deepseek-v3", "expert_group_count", 256),
        ("qwen4exp", "ple.ngram_size", 4),
        ("glm53-flash", "hyper_connection.sinkhorn_iterations", 1000),
    ],
)
def test_a_setting_past_its_limit_is_told_the_limit(name, key, limit, tmp_path):
    flags = ["--override-kv", f"*.{key}=int:{limit + 1}"]
    done = cria("run", "-m", write_folder(name, tmp_path), "-p", "a", *flags, check=False)
    assert_refused(done, f"the limit is {limit}")


YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("flags", "rope"),
    [(["--rope-scaling", "none"], None), (["--yarn-attn-factor", 0.5], YARN | MSCALE | {"attention_factor": 0.5})],
)
def test_the_flags_for_the_rope_reach_deepseeks_own_magnitude(flags, rope, tmp_path):
    want = logits(write_folder("deepseek-v3", tmp_path / "configured", rope_scaling=rope))
    assert np.array_equal(logits(write_folder("deepseek-v3", tmp_path), *flags), want)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("deepseek-v3", {"q_lora_rank": None, "attention_bias": True, "norm_topk_prob": False}),
        ("deepseek-v3", {"rope_interleave": False}),
        ("deepseek-v3", {"rope_interleave": False, "q_lora_rank": None, "attention_bias": True}),
        ("deepseek-v3", {"rope_scaling": YARN}),
        ("deepseek-v3", {"rope_scaling": YARN | {"mscale": 1.5, "mscale_all_dim": 0.707}}),
        ("deepseek-v3", {"rope_scaling": YARN | {"mscale_all_dim": 0.707}}),
        ("mistral4", {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.0}),
        ("glm4moe", {"n_group": 2, "use_qk_norm": False}),
        ("step35", {"text_config": step35.TEXT | {"query_pre_attn_scalar": 20}}),
        ("minimax-m3", minimax_m3.with_indexer(local_block=2, block_size=16)),
    ],
)
def test_settings_that_no_variant_has_match_transformers(name, settings, tmp_path):
    folder = write_folder(name, tmp_path, **settings)
    got = logits(folder, "-ctk", "f32", "-ctv", "f32", tokens=TOKENS)
    assert relative_error(got, compute(name, folder)["logits"]) < 1e-4


@pytest.mark.full
def test_minimax_m3_may_be_saved_without_its_tower(tmp_path):
    import transformers

    folder = write_folder("minimax-m3", tmp_path)
    want, whole = logits(folder), load(folder)
    alone = transformers.MiniMaxM3VLForCausalLM(whole.config.text_config)
    alone.model, alone.lm_head = whole.model.language_model, whole.lm_head
    saved = write_folder("minimax-m3", tmp_path / "alone")
    alone.save_pretrained(saved)
    assert np.array_equal(logits(saved), want)


@pytest.mark.full
def test_llama_cpp_selects_the_same_blocks_with_flash_attention(llama_cpp, tmp_path):
    """Its cache of halves changes a few choices, so this takes the median."""
    sparse = convert(write_folder("minimax-m3", tmp_path), tmp_path / "model.gguf", "F32")
    dense = write_folder("minimax-m3", tmp_path / "dense", **minimax_m3.with_indexer(topk_blocks=64))
    theirs = Peer(llama_cpp, tmp_path).forward(sparse, "logits", TOKENS, "f16")
    assert np.median(np.abs(logits(sparse) - theirs)) < 0.05 * np.median(np.abs(logits(dense) - theirs))


@pytest.mark.parametrize("has_tower", [False, True])
def test_kimi_k2_is_deepseek_v3(has_tower, tmp_path):
    text = CONFIGS["deepseek-v3"] | {"model_type": "kimi_k2"}
    tensors, config = make_weights(CONFIGS["deepseek-v3"]), text
    if has_tower:
        tensors = {f"language_model.{name}": tensor for name, tensor in tensors.items()}
        tensors["mm_projector.proj.0.weight"] = np.zeros((4, 4), np.float32)
        config = {"model_type": "kimi_k25", "text_config": text}
    folder = write_folder("deepseek-v3", tmp_path / "kimi", tensors)
    (folder / "config.json").write_text(json.dumps(config))
    assert np.array_equal(logits(folder), logits(write_folder("deepseek-v3", tmp_path / "deepseek")))
