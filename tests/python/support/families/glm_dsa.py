"""GLM-5.2: the second of three layers reuses the choice of the first. The indexer has as many heads as the published
one, since with few of them many positions would tie at 0."""

from tiny_sparse import add_feed_forward, add_latent_attention, add_model

from families.deepseek2 import WIDE, latent, sparse

CONFIGS = {
    "glm5": sparse(
        "glm_moe_dsa",
        "GlmMoeDsaForCausalLM",
        num_hidden_layers=3,
        num_nextn_predict_layers=1,
        rope_theta=1e6,
        indexer_types=["full", "shared", "full"],
        index_n_heads=32,
        index_head_dim=64,
        index_topk=40,
    )
}
REAL_HEADS = {"glm5": WIDE | latent(2, 256, 512, 64, 192, 256) | {"index_head_dim": 128, "index_topk": 128}}
TIMING = {
    "glm5": {"num_hidden_layers": 2, "num_nextn_predict_layers": 0, "hidden_size": 6144, "first_k_dense_replace": 0}
    | latent(64, 2048, 512, 64, 192, 256)
    | {"indexer_types": ["full"] * 2, "index_head_dim": 128, "index_topk": 2048}
    | {"n_routed_experts": 9, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
}


def add_indexer(w, c, at):
    w.linear(f"{at}.wq_b", c["index_n_heads"] * c["index_head_dim"], c["q_lora_rank"])
    w.linear(f"{at}.wk", c["index_head_dim"], c["hidden_size"])
    w.norm(f"{at}.k_norm", c["index_head_dim"], bias=True)
    w.linear(f"{at}.weights_proj", c["index_n_heads"], c["hidden_size"])


def add_layer(w, c, at, layer):
    add_latent_attention(w, c, f"{at}.self_attn")
    if c["indexer_types"][layer : layer + 1] != ["shared"]:
        add_indexer(w, c, f"{at}.self_attn.indexer")
    add_feed_forward(w, c, f"{at}.mlp", layer)


WEIGHTS = {"glm_moe_dsa": lambda w, c: add_model(w, c, add_layer)}
