"""Writes a Q4_K_M file for each architecture, to time it with bench/versus.py.

    timing_models.py FOLDER [NAME...]

Layers have a published model's sizes, but there are few of them, with fewer experts and a small vocabulary.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from families import gathered
from gguf import GGUFReader, dequantize
from harness import BUILD, ROOT
from tiny_configs import FULL, LINEAR, rope, sizes
from tiny_models import CONFIGS, write_folder
from tiny_weights import Weights, make_weights

sys.path.append(str(ROOT / "bench"))
from synth_model import random_tensor  # noqa: E402

N_VOCAB = 16384

DELTA_NET = {
    "layer_types": [LINEAR, LINEAR, LINEAR, FULL],
    "full_attention_interval": 4,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "mtp_num_hidden_layers": 0,
    **rope("default", 1e7, partial_rotary_factor=0.25, mrope_section=[11, 11, 10], mrope_interleaved=True),
}
QWEN_EXPERTS = {"num_experts": 32, "num_experts_per_tok": 8, "moe_intermediate_size": 512}
GEMMA4 = {"global_head_dim": 512, "sliding_window": 512}
PER_LAYER_INPUTS = {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": N_VOCAB}
GEMMA_EXPERTS = {"num_experts": 16, "top_k_experts": 8, "moe_intermediate_size": 704}

MODELS = {
    "mistral3": sizes(2, 3072, 9216, 32, 8, 128),  # Ministral 3, 3B
    "qwen2": sizes(4, 1536, 8960, 12, 2, 128),  # 1.5B
    "qwen3": sizes(4, 2048, 6144, 16, 8, 128),  # 1.7B
    "qwen35": sizes(4, 2048, 6144, 8, 2, 256, linear_num_value_heads=16) | DELTA_NET,  # 2B
    "qwen35moe": sizes(4, 2048, 512, 16, 2, 256, linear_num_value_heads=32, shared_expert_intermediate_size=512)
    | DELTA_NET
    | QWEN_EXPERTS,  # 35B-A3B
    "gemma3": sizes(6, 1152, 6912, 4, 1, 256, sliding_window=512, query_pre_attn_scalar=256),  # 1B
    "gemma4-e2b": sizes(6, 1536, 6144, 8, 1, 256) | GEMMA4 | PER_LAYER_INPUTS,
    "gemma4-26b": sizes(3, 2816, 2112, 16, 8, 256, num_global_key_value_heads=2) | GEMMA4 | GEMMA_EXPERTS,
    "gpt-oss-mxfp4": sizes(2, 2880, 2880, 64, 8, 64, sliding_window=128, num_local_experts=8, num_experts_per_tok=4),
    "phi3": sizes(2, 3072, 8192, 32, 32, 96, original_max_position_embeddings=4096),  # Mini
    "gpt2": {"n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "n_ctx": 1024},
    "bert": sizes(12, 768, 3072, 12, 12, 64),  # Base
} | gathered("TIMING")


class BlankMatrices(Weights):
    """Drawing and quantising a large matrix takes far longer than timing it, so it gets random blocks afterwards."""

    def add(self, name, shape, scale=0.3, mean=0.0):
        if np.prod(shape) < 2**19 or np.ndim(shape) == 0:
            super().add(name, shape, scale, mean)
        else:
            self.tensors[name] = np.zeros(shape, np.float16)


def is_blank(tensor):
    return not dequantize(tensor.data.reshape(-1, tensor.data.shape[-1])[-1], tensor.tensor_type).any()


def fill_blanks(path):
    random = np.random.default_rng(0)
    for tensor in GGUFReader(path, "r+").tensors:
        if tensor.n_elements >= 2**16 and is_blank(tensor):
            tensor.data[...] = random_tensor(random, tuple(tensor.shape[::-1].tolist()), tensor.tensor_type)


def write_model(name, path):
    settings = {"vocab_size": N_VOCAB, "max_position_embeddings": 4096} | MODELS[name]
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_folder(name, scratch, make_weights(CONFIGS[name] | settings, BlankMatrices), **settings)
        subprocess.run([BUILD / "cria", "convert", folder, path, "--quant", "Q4_K_M"], check=True)
    fill_blanks(path)


if __name__ == "__main__":
    for variant in sys.argv[2:] or MODELS:
        write_model(variant, Path(sys.argv[1], f"{variant}.gguf"))
