"""MiniMax M3: a plain layer, then one whose heads each keep 5 blocks of 8 positions."""

from tiny_configs import decoder
from tiny_sparse import READ_AS_WRITTEN, add_attention, add_model, nested, store_norms_less_one

from families.minimax_m2 import EXPERTS, add_experts

INDEXER = {
    "sparse_attention_freq": [0, 1],
    "sparse_num_index_heads": 2,
    "sparse_index_dim": 64,
    "sparse_block_size": 8,
    "sparse_topk_blocks": 5,
    "sparse_local_block": 1,
}
TEXT = decoder(
    "minimax_m3_vl_text",
    None,
    **EXPERTS,
    head_dim=32,
    rotary_dim=16,
    partial_rotary_factor=0.5,
    rope_theta=5e6,
    hidden_act="swigluoai",
    moe_layer_freq=[0, 1],
    dense_intermediate_size=160,
    shared_intermediate_size=32,
    n_shared_experts=1,
    routed_scaling_factor=2.0,
    sparse_attention_config=INDEXER,
)
del TEXT["architectures"]
TOWER = {"num_hidden_layers": 0, "hidden_size": 48, "num_attention_heads": 1}


def with_indexer(text=None, **settings):
    indexer = INDEXER | {f"sparse_{key}": value for key, value in settings.items()}
    return {"text_config": TEXT | (text or {}) | {"sparse_attention_config": indexer}}


def widths(d_model, d_expert, n_heads, n_kv):
    heads = {"num_attention_heads": n_heads, "num_key_value_heads": n_kv, "head_dim": 128, "rotary_dim": 64}
    return heads | {"hidden_size": d_model, "intermediate_size": d_expert, "shared_intermediate_size": d_expert}


CONFIGS = {
    "minimax-m3": nested(
        "minimax_m3_vl", "MiniMaxM3SparseForConditionalGeneration", TEXT, vision_config=TOWER, projector_hidden_size=16
    )
}
AS_LLAMA_CPP_RUNS = {"minimax-m3": with_indexer(topk_blocks=64)}  # With a cache of floats it attends to everything.
PUBLISHED_AS = {"minimax-m3": READ_AS_WRITTEN}
REAL_HEADS = {"minimax-m3": with_indexer(widths(256, 256, 4, 2), index_dim=128, block_size=128, topk_blocks=16)}
TWO_LAYERS = {"num_hidden_layers": 2, "moe_layer_freq": [1, 1], "vocab_size": 16384, "max_position_embeddings": 4096}
TIMING = {
    "minimax-m3": with_indexer(
        widths(6144, 3072, 64, 4) | TWO_LAYERS | {"num_experts_per_tok": 4},
        attention_freq=[1, 1],
        num_index_heads=4,
        index_dim=128,
        block_size=128,
        topk_blocks=16,
    )
}


def add_layer(w, c, at, layer):
    add_attention(w, c, f"{at}.self_attn", normalises=True)
    indexer = c["sparse_attention_config"]
    if indexer["sparse_attention_freq"][layer]:
        for part, n_heads in (("q", indexer["sparse_num_index_heads"]), ("k", 1)):
            w.linear(f"{at}.self_attn.index_{part}_proj", n_heads * indexer["sparse_index_dim"], c["hidden_size"])
            w.norm(f"{at}.self_attn.index_{part}_norm", indexer["sparse_index_dim"])
    if c["moe_layer_freq"][layer]:
        add_experts(w, c, f"{at}.block_sparse_moe")
        w.mlp(f"{at}.block_sparse_moe.shared_experts", c["shared_intermediate_size"])
    else:
        w.mlp(f"{at}.mlp", c["dense_intermediate_size"])


# The first gain takes some values past the clamp at 7, and the second makes up for it.
GAINS = dict.fromkeys(("w1", "w3", "gate_proj", "up_proj"), 4) | dict.fromkeys(("w2", "down_proj"), 1 / 16)


def minimax(w, config):
    add_model(w, config["text_config"], add_layer, "language_model.model", "language_model.lm_head")
    store_norms_less_one(w)
    for name, tensor in w.tensors.items():
        tensor *= GAINS.get(name.split(".")[-2], 1)


WEIGHTS = {"minimax_m3_vl": minimax}
