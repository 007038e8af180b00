"""Settings that no tiny variant has, and folders as transformers itself saves them, against transformers."""

import shutil

import pytest
import tiny_reference
from families.embedding_gemma import SECOND
from families.muse_glimmer import TEXT
from forward import outputs, relative_error
from tiny_configs import FULL, SLIDING, stretched
from tiny_models import write_folder

pytestmark = pytest.mark.full

CHUNKED = "chunked_attention"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama4", {"attention_chunk_size": None, "use_qk_norm": False, "num_experts_per_tok": 1}),
        ("llama4", {"no_rope_layers": [0, 1, 1, 0], "layer_types": [CHUNKED, FULL, CHUNKED, FULL]}),
        ("llama4", {"no_rope_layer_interval": 2, "attn_temperature_tuning": False, "attention_bias": True}),
        ("llama4", stretched("yarn")),
        ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None, "layer_types": [FULL, SLIDING]}),
        ("cohere2", {"sliding_window_pattern": 2, "attention_bias": True, "tie_word_embeddings": False}),
        ("cohere2moe", {"norm_topk_prob": True}),
        ("cohere2moe-shared", {"norm_topk_prob": False}),
        ("muse-glimmer", {"text_config": TEXT | {"layer_types": [FULL, SLIDING, FULL], "layer_rope_theta": [0, 9, 0]}}),
        ("modernbert", {"local_attention": 25, "hidden_activation": "gelu_pytorch_tanh"}),
        ("nomic-bert", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1000.0}}),
        ("gemma-embedding", {"sliding_window": 25}),
        ("gemma-embedding2", {"text_config": SECOND | {"sliding_window": 25, "max_position_embeddings": 262144}}),
    ],
)
def test_a_setting_is_honoured(name, settings, tmp_path):
    folder = write_folder(name, tmp_path, **settings)
    got = outputs(name, folder)
    for kind, want in tiny_reference.compute(name, folder).items():
        assert relative_error(got[kind], want) < 1e-4


@pytest.mark.parametrize(
    "name",
    [
        *("nomic-bert", "modernbert", "modernbert-mean-reranker", "gemma-embedding", "gemma-embedding2", "gemma2"),
        *("qwen2vl", "qwen3vl", "qwen3vlmoe", "muse-glimmer", "cohere2", "cohere2moe", "llama4"),
    ],
)
def test_a_folder_that_transformers_saved_gives_the_same_bits(name, tmp_path):
    folder = write_folder(name, tmp_path)
    saved = shutil.copytree(folder, tmp_path / "saved")
    tiny_reference.load(folder).save_pretrained(saved)
    got = outputs(name, saved)
    for kind, want in outputs(name, folder).items():
        assert got[kind].tobytes() == want.tobytes()
