"""GGUF files as llama.cpp's converter writes them: with keys that mean nothing in their family, and without some that
do. Each is compared with the folder of the same model, which test_models.py holds to transformers."""

import math

import numpy as np
import pytest
from files import assert_refused, read_keys, rewrite
from forward import convert, logits, outputs, relative_error
from harness import cria
from tiny_models import stretched, write_folder

NOT_FROM_CRIA = {"tokenizer.cria.pipeline": None, "tokenizer.cria.end_tokens": None}


def foreign(folder, keys, tensors=None):
    """The keys come without the architecture's name."""
    own = convert(folder, folder / "own.gguf", "F32")
    architecture = read_keys(own)["general.architecture"][1]
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    return rewrite(own, folder / "foreign.gguf", keys | NOT_FROM_CRIA, tensors)


def difference(name, model, folder):
    got = outputs(name, model)
    return max(relative_error(got[kind], want) for kind, want in outputs(name, folder).items())


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("llama-yarn", "rope.scaling.yarn_log_multiplier", 1.0),
        ("gpt-oss", "rope.scaling.yarn_log_multiplier", 1.0),
        ("llama-yarn", "attention.temperature_scale", 0.3),
        ("llama", "attention.scale", 0.5),
        ("gemma4-12b", "attention.scale", 0.5),
        ("qwen3", "final_logit_softcapping", 3.0),
        ("mixtral", "expert_weights_norm", False),
        ("qwen35moe", "expert_weights_norm", False),
        ("llama", "nextn_predict_layers", 1),
        ("qwen35", "attention.sliding_window", 8),
        ("gpt2", "attention.sliding_window", 8),
        ("bert", "attention.sliding_window", 8),
    ],
)
def test_a_key_of_another_family_changes_nothing(name, key, value, tmp_path):
    folder = write_folder(name, tmp_path)
    assert difference(name, foreign(folder, {key: value}), folder) == 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mistral", {"use_sliding_window": False}),
        ("mistral", {"sliding_window_pattern": 2}),
        ("phi3-window", {"max_window_layers": 1}),
        ("phi3-window", {"layer_types": ["full_attention"] * 2}),
        ("gemma3", {"use_sliding_window": False}),
        ("gemma3", {"max_window_layers": 2}),
    ],
)
def test_nor_does_one_in_a_config(name, settings, tmp_path):
    assert difference(name, write_folder(name, tmp_path / "with", **settings), write_folder(name, tmp_path)) == 0


@pytest.mark.parametrize(
    ("name", "settings", "keys"),
    [
        ("mistral3", {}, {"rope.scaling.attn_factor": None, "rope.scaling.yarn_log_multiplier": 1.0}),
        ("llama-yarn-tuned", {}, {"rope.scaling.attn_factor": None, "rope.scaling.yarn_attn_factor": 0.9}),
        (
            "llama-yarn",
            stretched("yarn", attn_factor=1 / (1 + 0.1 * math.log(8))),
            {"rope.scaling.yarn_attn_factor": 1 / (1 + 0.1 * math.log(8))},
        ),
        ("distilbert-reranker", {}, {"classifier.relu": None}),
        ("xlm-roberta-reranker", {}, {}),
    ],
)
def test_what_the_converter_spells_otherwise_or_drops_is_restored(name, settings, keys, tmp_path):
    folder = write_folder(name, tmp_path, **settings)
    assert difference(name, foreign(folder, keys), folder) < 1e-5


NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 32}
MISTRAL = NARROW | {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 2, "max_position_embeddings": 8192}
PHI3 = NARROW | {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4096}


@pytest.mark.parametrize(
    ("name", "settings", "window", "keys"),
    [
        pytest.param("mistral", MISTRAL, 4096, {"feed_forward_length": 14336}, marks=pytest.mark.full),
        ("phi3", PHI3, 2047, {}),
    ],
    ids=["mistral", "phi3"],
)
def test_a_published_window_is_restored_but_not_in_a_file_of_cria(name, settings, window, keys, tmp_path):
    def last_logits(model):
        return logits(model, "-t", 1, tokens=np.random.RandomState(0).randint(3, 256, window + 20))[-1].tobytes()

    folder = write_folder(name, tmp_path, **settings, sliding_window=window)
    lost = foreign(folder, keys | {"attention.sliding_window": None})
    restored = last_logits(lost)
    assert restored == last_logits(folder)
    pipeline = {"tokenizer.cria.pipeline": read_keys(folder / "own.gguf")["tokenizer.cria.pipeline"][1]}
    assert restored != last_logits(rewrite(lost, tmp_path / "without.gguf", pipeline))


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_reranker_without_its_pooler_is_refused(is_labelled, tmp_path):
    """Without labels, the converter stores the classifier under the pooler's name."""
    lost = "cls" if is_labelled else "cls.output"
    model = foreign(
        write_folder("bert-reranker", tmp_path),
        {"pooling_type": None},
        dict.fromkeys([f"{lost}.weight", f"{lost}.bias"]),
    )
    assert_refused(cria("embed", "-m", model, "--query", "a", "-p", "b", check=False), model, "pooler", "folder")
