"""A model that cria cannot run exactly is refused by name, and no number in its files can crash it."""

import json
import random

import numpy as np
import pytest
from files import rewrite
from forward import convert, logits
from gguf import GGUFReader, GGUFValueType
from harness import cria
from tiny_models import CONFIGS, write_folder, write_json
from tiny_weights import make_weights

ONE_OF_EACH = ["llama-yarn", "llama3", "mixtral", "qwen2-window", "qwen3moe", "qwen35moe", "gemma3", "gemma4-e2b"]
ONE_OF_EACH += ["gemma4-26b", "gpt-oss-mxfp4", "phi3-longrope", "gpt2", "xlm-roberta-reranker"]
ONE_OF_EACH += ["qwen4exp", "inkling2-loop", "glm53-flash", "ling3"]


def attempt(model, *flags):
    """The message of a refusal, or None if the model ran."""
    done = cria("logits", "-m", model, "--tokens", "3,4", "-o", "/dev/null", "-t", 1, *flags, check=False, timeout=20)
    message = done.stderr.decode()
    assert done.returncode in (0, 1), f"exited with {done.returncode}: {message}"
    assert done.returncode == 0 or message.count("\n") == 1, message
    return message if done.returncode else None


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("llama", {"model_type": "mamba"}, 'cannot run the model_type "mamba"; docs/models.md'),
        ("llama", {"model_type": None}, "lacks model_type"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act is relu2"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "type is dynamic"),
        ("llama", {"quantization_config": {"quant_method": "hqq"}}, 'quant_method "hqq"'),
        ("llama", {"hidden_size": None}, "lacks hidden_size"),
        ("llama", {"num_hidden_layers": 1}, "unknown tensor model.layers.1."),
        ("llama", {"num_hidden_layers": 3}, "blk.2.attn_norm.weight is missing"),
        ("llama", {"num_hidden_layers": 10**6}, "the limit is 512"),
        ("llama", {"num_key_value_heads": 4}, "attn_k has 64 rows, but the settings give 4 heads of 32"),
        ("llama", {"num_attention_heads": "four"}, "num_attention_heads must be a number"),
        ("llama", {"vocab_size": 10**8}, "vocab_size is 100000000"),
        ("llama", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("qwen2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50"),
        ("gemma4-12b", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention is all"),
        ("gemma4-31b", {"per_layer_config": {"2": {"sliding_window": 8}}}, "cannot vary sliding_window by layer"),
        ("gpt-oss", {"swiglu_limit": 6.0}, "swiglu_limit is 6"),
        ("gpt-oss", {"layer_types": ["chunked_attention", "full_attention"]}, '"chunked_attention"'),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx is true"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type is relative_key"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(name, settings, words, tmp_path):
    folder = write_folder(name, tmp_path)
    write_json(folder / "config.json", CONFIGS[name] | settings)
    assert words in attempt(folder)


@pytest.mark.parametrize(
    ("name", "tensors", "words"),
    [
        ("llama", {"model.layers.0.mlp.lora_a": ones(4)}, "unknown tensor model.layers.0.mlp.lora_a"),
        ("llama", {"model.norm.weight": np.ones(128, np.int32)}, "model.norm.weight has type I32"),
        ("llama", {"model.norm.weight": ones(0)}, "model.norm.weight is empty"),
        ("llama", {"model.layers.0.self_attn.q_proj.weight": ones(100, 128)}, "q_proj.weight is 128 x 100"),
        ("mixtral", {"model.layers.0.block_sparse_moe.experts.2.w1.weight": ones(8, 128)}, "experts.2.w1"),
        ("gpt-oss-mxfp4", {"model.layers.1.mlp.experts.down_proj_scales": np.ones(3, np.uint8)}, "down_proj_scales"),
    ],
)
def test_a_stored_tensor_that_does_not_fit_is_named(name, tensors, words, tmp_path):
    assert words in attempt(write_folder(name, tmp_path, make_weights(CONFIGS[name]) | tensors))


def test_a_module_that_would_change_the_embedding_is_named(tmp_path):
    folder = write_folder("qwen3-embedding", tmp_path)
    write_json(folder / "modules.json", [{"path": "2_LSTM", "type": "sentence_transformers.models.LSTM"}])
    assert "sentence_transformers.models.LSTM" in attempt(folder)


@pytest.mark.parametrize(("mean", "words"), [(False, "pooling_mode_max_tokens"), (True, "several modes")])
def test_an_unknown_pooling_is_named(mean, words, tmp_path):
    folder = write_folder("qwen3-embedding", tmp_path)
    write_json(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": mean, "pooling_mode_max_tokens": True})
    assert words in attempt(folder)


def test_a_cache_that_cannot_fit_says_what_it_needs_and_what_would_help(tmp_path):
    sizes = {"head_dim": 1024, "num_hidden_layers": 8, "hidden_size": 32, "max_position_embeddings": 2**24}
    folder = write_folder("llama-biases", tmp_path, **sizes)
    message = attempt(folder, "-c", 2**24)
    assert f"needs {2**24 * 8 * 2 * 4 * (1024 * 2 + 4) >> 20} MiB" in message and "lower -c" in message
    assert attempt(folder) is None  # The default context shrinks to fit.


@pytest.fixture(scope="module")
def llama_gguf(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("llama")
    return convert(write_folder("llama", scratch), scratch / "model.gguf", "F32")


@pytest.mark.parametrize(
    ("keys", "tensors", "words"),
    [
        ({"general.architecture": "rwkv7"}, {}, 'cannot run the architecture "rwkv7"; docs/models.md'),
        ({"general.type": "imatrix"}, {}, '"imatrix"'),
        ({"llama.rope.scaling.type": "spiral"}, {}, '"spiral"'),
        ({"llama.attention.head_count": None}, {}, "llama.attention.head_count is missing"),
        ({"llama.attention.head_count": 0}, {}, "llama.attention.head_count is 0"),
        ({"llama.attention.head_count": [4, 4, 4]}, {}, "llama.attention.head_count is a list of 3"),
        ({"llama.block_count": "two"}, {}, "llama.block_count must be a whole number"),
        ({"llama.pooling_type": 4}, {}, "cls.output.weight is missing"),
        ({}, {"blk.0.ssm_in.weight": ones(4)}, "unknown tensor blk.0.ssm_in.weight"),
        ({}, {"blk.1.ffn_up.weight": None}, "blk.1.ffn_up.weight is missing"),
        ({}, {"blk.1.ffn_down.weight": ones(128, 96)}, "blk.1.ffn_down.weight is 96 x 128"),
        ({}, {"blk.1.ffn_down.weight": np.ones((128, 160), np.int32)}, "I32"),
        ({}, {"token_embd.weight": ones(299, 128)}, "299 rows, but the vocabulary has 300"),
        ({}, {"rope_freqs.weight": ones(5)}, "rope_freqs.weight must have one number for each"),
    ],
)
def test_what_is_wrong_with_a_gguf_is_named(keys, tensors, words, llama_gguf, tmp_path):
    assert words in attempt(rewrite(llama_gguf, tmp_path / "changed.gguf", keys, tensors))


def test_other_layouts_of_a_gguf_give_the_same_bits(llama_gguf, tmp_path):
    """Q, K and V in one matrix, a matrix with a scale of its own, and a setting given layer by layer."""
    stored = {tensor.name: tensor.data for tensor in GGUFReader(llama_gguf).tensors}
    parts = [f"blk.0.attn_{part}.weight" for part in "qkv"]
    fused = dict.fromkeys(parts) | {"blk.0.attn_qkv.weight": np.concatenate([stored[part] for part in parts])}
    scaled = {"blk.1.ffn_up.weight": stored["blk.1.ffn_up.weight"] / 4, "blk.1.ffn_up.scale": 4 * ones(1)}
    changed = rewrite(llama_gguf, tmp_path / "changed.gguf", {"llama.attention.head_count_kv": [2, 2]}, fused | scaled)
    assert logits(changed).tobytes() == logits(llama_gguf).tobytes()


# The default tests try a seeded sample of the changes, and the full ones all of them.
SHARES = [0.04, pytest.param(1, marks=pytest.mark.full)]


def some(changes, share):
    return random.Random(0).sample(changes, round(share * len(changes)))


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("share", SHARES)
def test_no_value_in_a_config_crashes(name, share, tmp_path):
    folder = write_folder(name, tmp_path)
    text = (folder / "config.json").read_text()
    config = json.loads(text)
    places = [(None, key) for key in config]
    places += [(outer, key) for outer in config if isinstance(config[outer], dict) for key in config[outer]]
    changes = [(place, value) for place in places for value in (0, 1, 3, -1, 0.5, 2**28, 1e30, None, [], "x")]
    for (outer, key), value in some(changes, share):
        config = json.loads(text)
        (config[outer] if outer else config)[key] = value
        write_json(folder / "config.json", config)
        print(outer, key, value, attempt(folder))


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("share", SHARES)
def test_no_number_in_a_gguf_crashes(name, share, tmp_path):
    model = convert(write_folder(name, tmp_path), tmp_path / "model.gguf", "Q8_0")
    reader = GGUFReader(model, "r+")
    settings = [field for key, field in reader.fields.items() if not key.startswith(("GGUF", "general", "tokenizer"))]
    numbers = {field.name: field.parts[-1] for field in settings if field.types[-1] != GGUFValueType.STRING}
    numbers |= {tensor.name: tensor.field.parts[3] for tensor in reader.tensors if "blk.1." not in tensor.name}
    extremes = {"f": (0, 1, -1, 1e-40, 3e38, np.nan), "other": (0, 1, 3, 32, 2**28, 2**32 - 1)}
    changes = [(key, value) for key in numbers for value in extremes.get(numbers[key].dtype.kind, extremes["other"])]
    for key, value in some(changes, share):
        original = numbers[key][-1]
        numbers[key][-1] = np.array(value).astype(numbers[key].dtype)
        print(key, value, attempt(model))
        numbers[key][-1] = original
