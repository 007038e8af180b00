"""GGUF files as Ollama's converter writes them, made by undoing what its own loader does to them. Each must give the
results of the folder that it stands for. No file from Ollama's registry is among them."""

import base64
import json

import gguf
import numpy as np
import pytest
import tokenizer_kit as kit
from files import read_keys, read_tensors, rewrite, write_gguf
from forward import convert, embedding, logits
from harness import cria
from model.test_drafters import TOLERANCE, error_of
from model.test_embedders import IDENTITY, add_dense
from serving import serve
from tiny_drafters import write_pair
from tiny_models import stretched, write_folder
from tokenizer_kit import CHARSMAP

NOT_FROM_CRIA = {"tokenizer.cria.pipeline": None, "tokenizer.cria.end_tokens": None}
TOWERS = {name: np.ones((2, 32), np.float32) for name in ("v.blk.0.attn_q.weight", "mm.0.weight", "a.conv1d.0.weight")}
LINEAR_8 = {"rope.scaling.type": None, "rope.scaling.factor": None}
YARN_MAGNITUDE = float(1 + 0.1 * np.log(8))
QWEN35_HEAD = {
    "nextn.eh_proj.weight": "fc.weight",
    "nextn.enorm.weight": "pre_fc_norm_embedding.weight",
    "nextn.hnorm.weight": "pre_fc_norm_hidden.weight",
    "nextn.shared_head_norm.weight": "norm.weight",
}


def blob(folder, changed=None, moved=None, endings=None, tensors=TOWERS, architecture=None, **other_keys):
    """`changed` and `moved` are keys without the architecture's name, and `endings` rename tensors."""
    own = convert(folder, folder / "own.gguf", "F32")
    stored = {key: value for key, (_, value) in read_keys(own).items()}
    ours = stored["general.architecture"]
    theirs = architecture or ours
    settings = {key.removeprefix(f"{ours}."): value for key, value in stored.items() if key.startswith(f"{ours}.")}
    keys = {f"{ours}.{key}": None for key in settings}
    settings |= {new: settings.pop(old) for old, new in (moved or {}).items()} | (changed or {})
    keys |= {f"{theirs}.{key}": value for key, value in settings.items()} | {"general.architecture": theirs}
    renamed = {}
    for old, new in (endings or {}).items():
        found = {name: tensor.data for name, tensor in read_tensors(own).items() if name.endswith(old)}
        assert found
        renamed |= dict.fromkeys(found) | {name.removesuffix(old) + new: data for name, data in found.items()}
    return rewrite(own, folder / "sha256-0", keys | NOT_FROM_CRIA | other_keys, renamed | tensors)


def assert_same_logits(model, folder):
    expected = logits(folder).tobytes()
    assert logits(model).tobytes() == expected
    assert logits(convert(model, folder / "again.gguf", "F32")).tobytes() == expected


def assert_close_logits(model, folder):
    """Where a magnitude of the rope is rounded at another step."""
    np.testing.assert_allclose(logits(model), logits(folder), atol=1e-3)


def test_gemma3_with_nested_rope_keys(tmp_path):
    folder = write_folder("gemma3", tmp_path, rope_theta=3e5, rope_local_base_freq=2e3)
    moved = {"rope.freq_base": "rope.global.freq_base", "rope.freq_base_swa": "rope.local.freq_base"}
    assert_same_logits(blob(folder, moved=moved, tensors={}), folder)


def test_gemma3_at_128k_with_no_keys_for_its_rope_or_norms(tmp_path):
    folder = write_folder("gemma3", tmp_path, max_position_embeddings=131072, rms_norm_eps=1e-6)
    missing = dict.fromkeys(["rope.freq_base", "rope.freq_base_swa", "attention.layer_norm_rms_epsilon"])
    assert_same_logits(blob(folder, missing | LINEAR_8), folder)


def test_another_converters_gemma3_at_128k_is_not_stretched(tmp_path):
    folder = write_folder("gemma3", tmp_path, max_position_embeddings=131072, rope_scaling=None)
    assert_same_logits(blob(folder, tensors={}), folder)


def test_gemma3_1b_with_a_cap_that_it_was_not_trained_with(tmp_path):
    folder = write_folder("gemma3", tmp_path, num_hidden_layers=26, rope_scaling=None)
    assert_same_logits(blob(folder, {"final_logit_softcapping": 30.0, "rope.local.freq_base": 1e4}), folder)


def test_gemma3_with_a_token_for_pictures_and_no_template(tmp_path):
    folder = write_folder("gemma3", tmp_path)
    stored = read_keys(convert(folder, tmp_path / "own.gguf", "F32"))
    keys = {
        f"tokenizer.ggml.{key}": [*stored[f"tokenizer.ggml.{key}"][1], last]
        for key, last in [("tokens", "<image_soft_token>"), ("token_type", kit.CONTROL)]
    }
    model = blob(folder, {"mm.tokens_per_image": 256}, **keys, **{"tokenizer.chat_template": None})
    assert_same_logits(model, folder)
    turns = [("system", "Be brief."), ("user", "Hi "), ("assistant", "Yes?"), ("user", "Bye")]
    with serve("-m", model) as server:
        shown = server.json("/apply-template", {"messages": [{"role": r, "content": c} for r, c in turns]})["prompt"]
    assert shown.split("<start_of_turn>")[1:] == [
        "user\nBe brief.\n\nHi<end_of_turn>\n",
        "model\nYes?<end_of_turn>\n",
        "user\nBye<end_of_turn>\n",
        "model\n",
    ]


def test_gemma4_with_towers_and_its_own_name_for_the_experts_scales(tmp_path):
    folder = write_folder("gemma4-26b", tmp_path)
    assert_same_logits(blob(folder, endings={".ffn_down_exps.scale": ".ffn_gate_inp.per_expert_scale"}), folder)


def test_gpt_oss_under_other_names(tmp_path):
    folder = write_folder("gpt-oss", tmp_path)
    endings = {f".attn_output.{part}": f".attn_out.{part}" for part in ("weight", "bias")}
    endings |= {".attn_sinks.weight": ".attn_sinks", ".post_attention_norm.weight": ".ffn_norm.weight"}
    missing = dict.fromkeys(["rope.scaling.type", "expert_feed_forward_length"])
    model = blob(folder, missing, endings=endings, tensors={}, architecture="gptoss")
    assert_same_logits(model, folder)
    assert cria("inspect", model, "--key", "general.architecture").stdout.strip() == b"gptoss"


def test_ministral_with_its_own_names_for_yarn(tmp_path):
    rope = stretched("yarn", mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3, beta_fast=4.0, beta_slow=0.5)
    folder = write_folder("mistral3", tmp_path, **rope)
    moved = {f"rope.scaling.yarn_{beta}": f"rope.scaling.{beta}" for beta in ("beta_fast", "beta_slow")}
    moved["attention.temperature_scale"] = "rope.scaling_beta"
    model = blob(folder, {"rope.scaling.attn_factor": None, "rope.scaling.mscale_all_dim": 1.0}, moved)
    assert_close_logits(model, folder)


def test_mistral_small_with_a_default_kind_of_scaling(tmp_path):
    folder = write_folder("mistral", tmp_path)
    model = blob(folder, {"rope.scaling.type": "default", "rope.scaling.factor": 0.0}, architecture="mistral3")
    assert_same_logits(model, folder)


@pytest.mark.parametrize("name", ["mtp", "mtp-moe"])
def test_qwen35_with_its_drafter_under_the_folders_names(name, tmp_path):
    setup = write_pair(name, tmp_path)
    folder, head = setup["target"], {}
    for old, tensor in read_tensors(convert(folder, tmp_path / "own.gguf", "F32")).items():
        part, data = old.removeprefix("blk.3."), tensor.data - np.float32(old.endswith("norm.weight"))
        if part.endswith("_exps.weight"):
            new = {f"layers.0.mlp.experts.{i}.{part.split('_')[1]}_proj.weight": each for i, each in enumerate(data)}
        else:
            new = {QWEN35_HEAD.get(part, f"layers.0.{part}"): data}
        if part != old:
            head |= {old: None} | {f"mtp.{key}": value for key, value in new.items()}
    keys = {"block_count": 3, "nextn_predict_layers": None, "attention.head_count_kv": [0, 2, 0]}
    model = blob(folder, keys | {"attention.recurrent_layers": None}, tensors=TOWERS | head)
    assert_same_logits(model, folder)
    assert error_of(name, setup | {"target": model}) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_qwen35_with_heads_by_layer_and_a_damaged_drafter(name, tmp_path):
    folder = write_folder(name, tmp_path, mtp_num_hidden_layers=0)
    n_kv = json.loads((folder / "config.json").read_text())["num_key_value_heads"]
    keys = {"attention.head_count_kv": [0, n_kv, 0], "attention.recurrent_layers": None}
    others = TOWERS | {"mtp.fc.weight": np.ones((2, 32), np.float32)}
    assert_same_logits(blob(folder, keys, endings={".ssm_dt.bias": ".ssm_dt"}, tensors=others), folder)


LATENT = {".ffn_latent_down.weight": ".ffn_latent_in.weight", ".ffn_latent_up.weight": ".ffn_latent_out.weight"}
NO_SECTIONS = {"rope.dimension_sections": None}


@pytest.mark.parametrize(
    ("name", "differences"),
    [
        ("lfm2-dense", {"endings": {"token_embd_norm.weight": "output_norm.weight"}}),
        ("lfm2-moe", {"endings": {"token_embd_norm.weight": "output_norm.weight"}}),
        ("llama4", {}),
        ("nemotron-latent", {"endings": LATENT, "changed": {"moe_latent_size": None}}),
        ("nemotron-latent", {"endings": LATENT, "architecture": "nemotron_h_omni"}),
        ("nemotron-h", {"architecture": "nemotron_h_omni"}),
        ("qwen2vl", {"changed": NO_SECTIONS, "architecture": "qwen25vl"}),
        ("qwen3vl", {"changed": NO_SECTIONS}),
        ("qwen3vlmoe", {"changed": NO_SECTIONS}),
        ("qwen3next", {"endings": {".ssm_dt.bias": ".ssm_dt"}}),
    ],
    ids=lambda value: value if isinstance(value, str) else value.get("architecture", "named"),
)
def test_a_family_with_towers_and_other_names(name, differences, tmp_path):
    folder = write_folder(name, tmp_path)
    assert_same_logits(blob(folder, **differences), folder)


@pytest.mark.parametrize("architecture", ["olmo2", "olmo3"])
def test_olmo3_with_the_whole_of_yarns_magnitude(architecture, tmp_path):
    folder = write_folder("olmo3", tmp_path)
    keys = {"rope.scaling.attn_factor": YARN_MAGNITUDE, "rope.freq_base_swa": None}
    assert_close_logits(blob(folder, keys, architecture=architecture, tensors={}), folder)


def test_laguna_with_its_own_names_for_the_gate_and_the_sliding_rope(tmp_path):
    folder = write_folder("laguna-xs", tmp_path)
    moved = {f"rope.{key}_swa": f"rope.swa.{key}" for key in ("freq_base", "dimension_count")}
    endings = {".attn_gate.weight": ".attn_g.weight"}
    assert_close_logits(blob(folder, {"rope.scaling.attn_factor": YARN_MAGNITUDE}, moved, endings, {}), folder)


def test_glm47_flash_with_the_widths_of_heads_and_latent_exchanged(tmp_path):
    folder = write_folder("glm47-flash", tmp_path)
    moved = {f"attention.{part}_length": f"attention.{part}_length_mla" for part in ("key", "value")}
    stored = read_keys(convert(folder, tmp_path / "own.gguf", "F32"))
    keys = {new: stored[f"deepseek2.{old}"][1] for pair in moved.items() for old, new in (pair, pair[::-1])}
    assert_same_logits(blob(folder, keys | {"attention.head_count_kv": 4}, architecture="glm4moelite"), folder)


def test_glm_ocr_with_its_gate_apart(tmp_path):
    folder, apart = write_folder("glm-ocr", tmp_path), {}
    for name, tensor in read_tensors(convert(folder, tmp_path / "own.gguf", "F32")).items():
        if name.endswith(".ffn_up.weight"):
            apart[name.replace("ffn_up", "ffn_gate")], apart[name] = np.split(tensor.data, 2)
    keys = {"rope.dimension_count": None, "rope.partial_rotary_factor": 0.75, "rope.mrope_section": [4, 4, 4]}
    theirs = {"attn_output": "attn_out", "post_attention_norm": "post_attn_norm", "post_ffw_norm": "post_ffn_norm"}
    endings = {f".{old}.weight": f".{new}.weight" for old, new in theirs.items()}
    assert_same_logits(blob(folder, keys | NO_SECTIONS, None, endings, TOWERS | apart, "glmocr"), folder)


def test_embedding_gemma_as_a_gemma3_with_two_more_matrices(tmp_path):
    folder = write_folder("gemma-embedding", tmp_path)
    add_dense(folder, 128, 96, IDENTITY, False)
    add_dense(folder, 96, 128, IDENTITY, False)
    endings = {
        "dense_2.weight": "dense.0.weight",
        "dense_3.weight": "dense.1.weight",
        "output_norm.weight": "norm.weight",
    }
    model = blob(folder, {"attention.causal": True}, endings=endings, tensors={}, architecture="gemma3")
    assert embedding(model, "hidden").tobytes() == embedding(folder, "hidden").tobytes()


def vocabulary(path, architecture, **keys):
    def fill(writer):
        for name, value in keys.items():
            writer.add_key_value(f"tokenizer.ggml.{name}", value, gguf.GGUFValueType.get_type(value))

    return write_gguf(path / "sha256-0", {}, fill, architecture)


def ids(model, text):
    return json.loads(cria("tokenize", "-m", model, stdin=text.encode()).stdout)


@pytest.mark.parametrize(
    ("architecture", "family", "keys"),
    [
        ("gptoss", "gpt-4o", {"model": "gpt2", "pre": "default"}),
        ("mistral3", "tekken", {"model": "gpt2", "pre": "default"}),
        ("llama", "llama-bpe", {"model": "gpt2"}),
        ("glm4moelite", "glm4", {"model": "gpt2", "pre": "default"}),
        ("qwen25vl", "qwen2", {"model": "gpt2", "pre": "default"}),
        ("gemma4", "gemma4", {"model": "llama", "pre": "gemma4"}),
    ],
)
def test_a_tokenizer_that_is_misnamed_or_not_named(architecture, family, keys, tmp_path):
    make = kit.newer if family in kit.NEWER else kit.byte_level
    reference = kit.gemma4() if family == "gemma4" else make(family)
    stored = kit.standard_keys(reference)
    if architecture == "llama":  # Llama 3 is known by this token's place.
        spare = [f"<|spare {i}|>" for i in range(len(stored["tokens"]), 128009)] + ["<|eot_id|>"]
        stored |= {"tokens": stored["tokens"] + spare, "token_type": stored["token_type"] + [kit.CONTROL] * len(spare)}
    text = kit.ENGLISH[:4000] + " 12345 CamelCase it'S"
    model = vocabulary(tmp_path, architecture, **stored, **keys)
    assert ids(model, text) == reference.encode(text, add_special_tokens=False).ids


def test_a_map_of_characters_in_base64(tmp_path):
    keys = {"model": "t5", "tokens": ["<pad>", "</s>", "<unk>", "1", "the"], "scores": [0.0] * 5}
    model = vocabulary(tmp_path, "bert", **keys, precompiled_charsmap=list(base64.b64encode(CHARSMAP).decode()))
    assert ids(model, "1") == [4]
