"""GLM-5.3-Flash."""

from tiny_configs import LINEAR, decoder
from tiny_sparse import EXPERTS, NO_GROUPS, add_feed_forward, add_latent_attention, add_model, nested

from families.deepseek2 import WIDE, latent
from families.kimi_linear import add_delta_attention, linear_attention

SPARSE = "deepseek_sparse_attention"
TEXT = decoder(
    "glm5_next_text",
    None,
    num_hidden_layers=3,
    num_nextn_predict_layers=1,
    layer_types=[LINEAR, SPARSE, LINEAR],
    **linear_attention(4, 32, gate_lower_bound=-4.0),
    **latent(4, 96, 64, 0, 32, 64),
    head_dim=0,
    index_n_heads=16,  # So many that no two blocks score 0, a tie that PyTorch would break in its own way.
    index_head_dim=32,
    index_topk=40,
    index_kpool=4,
    hc_mult=4,
    hc_eps=1e-3,
    hc_sinkhorn_iters=3,  # Too few to converge, so the order of the steps shows.
    first_k_dense_replace=1,
    mlp_layer_types=["dense", "sparse", "sparse"],
    **EXPERTS,
    **NO_GROUPS,
    n_shared_experts=1,
    routed_scaling_factor=2.5,
    swiglu_limit=1.5,
    pad_token_id=1,
)
del TEXT["architectures"]
TOWER = {"depth": 0, "hidden_size": 16, "num_heads": 1, "out_hidden_size": 16, "projection_intermediate_size": 16}


def with_real_heads(n_heads, d_query, **settings):
    heads = latent(n_heads, d_query, 512, 0, 256, 256) | linear_attention(n_heads, 128) | {"index_head_dim": 128}
    return {"text_config": TEXT | heads | {"index_topk": 2048, "hc_sinkhorn_iters": 20} | settings}


CONFIGS = {"glm53-flash": nested("glm5_next", "Glm5NextForConditionalGeneration", TEXT, vision_config=TOWER)}
NOT_IN_LLAMA_CPP = {"glm53-flash": "it is newer than the peer"}
REAL_HEADS = {"glm53-flash": with_real_heads(2, 256, **WIDE)}
TWO_LAYERS = {"num_hidden_layers": 2, "num_nextn_predict_layers": 0, "layer_types": [LINEAR, SPARSE]}
TWO_LAYERS |= {"first_k_dense_replace": 0, "mlp_layer_types": ["sparse"] * 2}
FLASH = {"hidden_size": 4096, "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "index_n_heads": 32}
LIMITS = {"vocab_size": 16384, "max_position_embeddings": 4096}
TIMING = {"glm53-flash": with_real_heads(64, 1536, **TWO_LAYERS, **FLASH, **LIMITS)}


def add_indexer(w, c, at):
    d_model, n_heads, d = c["hidden_size"], c["index_n_heads"], c["index_head_dim"]
    w.linear(f"{at}.wq_b", n_heads * d, c["q_lora_rank"])
    w.linear(f"{at}.wk", d, d_model)
    w.norm(f"{at}.k_norm", d, bias=True)
    w.linear(f"{at}.weights_proj", n_heads, d_model)
    w.add(f"{at}.index_kpool_compress_gate", (d, d_model), d_model**-0.5)
    w.add(f"{at}.index_kpool_compress_ape", (c["index_kpool"], d), 1.0)


def add_stream_weights(w, c, at):
    n_streams, width = c["hc_mult"], c["hc_mult"] * c["hidden_size"]
    w.add(f"{at}_fn", ((2 + n_streams) * n_streams, width), width**-0.5)
    w.add(f"{at}_base", (2 + n_streams) * n_streams)
    w.add(f"{at}_scale", 3, 0.3, 1.0)


def add_layer(w, c, at, layer):
    linear, is_draft_block = c["linear_attn_config"], layer >= c["num_hidden_layers"]
    if is_draft_block or c["layer_types"][layer] == SPARSE:
        add_latent_attention(w, c, f"{at}.self_attn")
        add_indexer(w, c, f"{at}.self_attn.indexer")
    else:
        add_delta_attention(w, f"{at}.self_attn", linear["num_heads"], linear["head_dim"])
    add_feed_forward(w, c, f"{at}.mlp", layer)
    if not is_draft_block:
        add_stream_weights(w, c, f"{at}.hc_attn")
        add_stream_weights(w, c, f"{at}.hc_ffn")


WEIGHTS = {"glm5_next": lambda w, c: add_model(w, c["text_config"], add_layer, "model.language_model")}
