import itertools

import numpy as np
import tiny_weights
from tiny_configs import FULL, LINEAR, WIDE, decoder, rope, sizes

from families import qwen3next
from families.qwen3next import norm

# With so many heads no two blocks score 0, a tie that PyTorch would break in its own way.
INDEXER = {"indexer_n_heads": 16, "indexer_kv_heads": 1, "indexer_head_dim": 32}
INDEXER |= {"indexer_budget": 40, "indexer_compress_ratio": 4}
NGRAMS = {"ple_layer_ids": [1], "ple_embed_dim": 128, "ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 2}
NGRAMS |= {"ngram_vocab_size_base": 100, "make_ngram_vocab_size_divisible_by": 8, "split_ngram_parts": 3}

CONFIGS = {
    "qwen4exp": decoder(
        "qwen4_exp_text",
        "Qwen4ExpForCausalLM",
        num_hidden_layers=3,
        layer_types=[LINEAR, FULL, LINEAR],
        head_dim=32,
        hc_count=4,
        hc_lowrank=32,
        output_gate_type="sigmoid",
        **qwen3next.DELTA_HEADS,
        **qwen3next.EXPERTS,
        **INDEXER,
        **NGRAMS,
        **rope("default", 1e5, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True),
    )
}
NOT_IN_LLAMA_CPP = {"qwen4exp": "it is newer than the peer"}
REAL = qwen3next.REAL_DELTA_HEADS | {"indexer_head_dim": 128}
REAL_HEADS = {"qwen4exp": WIDE | qwen3next.WIDE_EXPERTS | REAL | {"linear_num_value_heads": 4, "indexer_budget": 256}}
TIMING = {  # Qwen3.8-Flash-Next
    "qwen4exp": sizes(4, 2560, 640, 24, 2, 256, linear_num_key_heads=16, linear_num_value_heads=48)
    | REAL
    | {"layer_types": [LINEAR, LINEAR, LINEAR, FULL], "hc_lowrank": 320, "indexer_n_heads": 4, "indexer_budget": 2048}
    | {"ple_layer_ids": [2], "ple_embed_dim": 2560, "heads_per_ngram": 8, "ngram_vocab_size_base": 10_000}
    | {"num_experts": 32, "num_experts_per_tok": 10}
    | {"moe_intermediate_size": 640, "shared_expert_intermediate_size": 640}
}


def stream_gates(w, c, at, injects=True):
    n_streams, rank = c["hc_count"], c["hc_lowrank"]
    width = n_streams * c["hidden_size"]
    gain = n_streams * width**-0.5  # The model divides these two by the number of streams.
    norm(w, f"{at}.hc_norm", width)
    w.add(f"{at}.input_mix_weight_down.weight", (rank, width), gain)
    w.linear(f"{at}.input_mix_weight_up", width, rank)
    if injects:
        w.add(f"{at}.block_inject_weight.weight", (n_streams, width), gain)


def ngram_table(w, c, at):
    n_heads = (c["ngram_size"] - 1) * c["heads_per_ngram"]
    primes = (n for n in itertools.count(c["ngram_vocab_size_base"]) if all(n % d for d in range(2, n)))
    lengths = np.fromiter(primes, np.int64, n_heads)
    w.tensors[f"{at}.ngram_heads_vocab_sizes"] = lengths
    w.tensors[f"{at}.ngram_heads_offsets"] = np.cumsum(lengths) - lengths
    w.tensors[f"{at}.layer_multipliers"] = w.random(at).randint(0, 2**62 // c["vocab_size"], c["ngram_size"]) | 1
    n_rows = lengths.sum() + -lengths.sum() % c["make_ngram_vocab_size_divisible_by"]
    for shard, rows in enumerate(np.array_split(range(n_rows), c["split_ngram_parts"])):
        w.add(f"{at}.ngram_embedding.shard_{shard}.weight", (len(rows), c["ple_embed_dim"] // n_heads), 1.0)


def ngram_memory(w, c, at):
    width = c["hc_count"] * c["hidden_size"]
    ngram_table(w, c, f"{at}.ple_embedding")
    w.linear(f"{at}.key_proj", width, c["ple_embed_dim"])
    w.linear(f"{at}.value_proj", c["hidden_size"], c["ple_embed_dim"])
    for part in ("key", "query", "conv"):
        norm(w, f"{at}.norm_{part}", width)
    w.add(f"{at}.conv1d.weight", (width, 1, c["ple_conv_kernel_size"]))


def layer(w, c, at, kind):
    stream_gates(w, c, f"{at}.attn_hyper_connection")
    stream_gates(w, c, f"{at}.mlp_hyper_connection")
    qwen3next.router_and_shared_expert(w, c, f"{at}.mlp")
    w.fused_experts(f"{at}.mlp.experts")
    if kind == LINEAR:
        tiny_weights.delta_net(w, c, f"{at}.linear_attn")
        return
    qwen3next.gated_attention(w, c, f"{at}.self_attn")
    d = c["indexer_head_dim"]
    w.linear(f"{at}.self_attn.indexer.index_qk_proj", (c["indexer_n_heads"] + 1) * d, c["hidden_size"])
    norm(w, f"{at}.self_attn.indexer.q_layernorm", d)
    norm(w, f"{at}.self_attn.indexer.k_layernorm", d)


def weights(w, c):
    d_model = c["hidden_size"]
    w.add("model.embed_tokens.weight", (c["vocab_size"], d_model), 1.0)
    w.linear("lm_head", c["vocab_size"], d_model)
    for index, kind in enumerate(c["layer_types"]):
        layer(w, c, f"model.layers.{index}", kind)
    for number in c["ple_layer_ids"]:
        ngram_memory(w, c, f"model.layers.{number - 1}.ple")
    stream_gates(w, c, "model.hyper_connection_mixer", injects=False)

    norm(w, "mtp.pre_fc_norm_embedding", d_model)
    norm(w, "mtp.pre_fc_norm_hidden", c["hc_count"] * d_model)
    w.linear("mtp.fc_embedding", d_model, d_model)
    w.linear("mtp.fc_hidden", d_model, d_model)
    layer(w, c, "mtp.layers.0", FULL)
    stream_gates(w, c, "mtp.hyper_connection_mixer", injects=False)


WEIGHTS = {"qwen4_exp_text": weights}
