"""DeepSeek V3, GLM-4.7-Flash and Mistral 4."""

from tiny_configs import decoder, stretched
from tiny_sparse import EXPERTS, GROUPS, NO_GROUPS, add_feed_forward, add_latent_attention, add_model


def latent(n_heads, d_query, d_latent, d_rope, d_plain, d_value):
    heads = {"num_attention_heads": n_heads, "num_key_value_heads": n_heads, "v_head_dim": d_value}
    ranks = {"q_lora_rank": d_query, "kv_lora_rank": d_latent}
    return heads | ranks | {"qk_rope_head_dim": d_rope, "qk_nope_head_dim": d_plain}


def sparse(model_type, kind, **settings):
    shared = {"first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 2.5}
    return decoder(model_type, kind, **latent(4, 96, 64, 32, 32, 64), **EXPERTS, **NO_GROUPS, **shared) | settings


MSCALE = {"mscale": 1.0, "mscale_all_dim": 1.0}
CONFIGS = {
    "deepseek-v3": sparse(
        "deepseek_v3",
        "DeepseekV3ForCausalLM",
        **GROUPS,
        n_shared_experts=2,
        scoring_func="sigmoid",
        topk_method="noaux_tc",
        rms_norm_eps=1e-6,
        rope_theta=1e4,
        rope_scaling={"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64} | MSCALE,
    ),
    "glm47-flash": sparse("glm4_moe_lite", "Glm4MoeLiteForCausalLM", rope_theta=1e6, num_nextn_predict_layers=1),
    "mistral4": sparse(
        "mistral4",
        "Mistral4ForCausalLM",
        first_k_dense_replace=0,
        routed_scaling_factor=1.0,
        rms_norm_eps=1e-6,
        **stretched("yarn", llama_4_scaling_beta=0.1, **MSCALE),
    ),
}
PUBLISHED_AS = {"mistral4": {"architectures": ["Mistral3ForConditionalGeneration"]}}
WIDE = {"hidden_size": 256, "intermediate_size": 512, "moe_intermediate_size": 256}
REAL_HEADS = {
    "deepseek-v3": WIDE | latent(2, 256, 512, 64, 128, 128),
    "glm47-flash": WIDE | latent(2, 256, 512, 64, 192, 256),
}
FOUR_OF_SIXTEEN = {
    "num_nextn_predict_layers": 0,
    "first_k_dense_replace": 0,
    "n_routed_experts": 16,
    "num_experts_per_tok": 4,
}
TIMING = {
    "glm47-flash": {"hidden_size": 2048, "moe_intermediate_size": 1536}
    | latent(20, 768, 512, 64, 192, 256)
    | FOUR_OF_SIXTEEN,
    "mistral4": {"num_hidden_layers": 2, "hidden_size": 4096, "moe_intermediate_size": 2048}
    | latent(32, 1024, 256, 64, 64, 128)
    | FOUR_OF_SIXTEEN,
}


def add_layer(w, c, at, layer):
    add_latent_attention(w, c, f"{at}.self_attn")
    add_feed_forward(w, c, f"{at}.mlp", layer)


def add_mistral_layer(w, c, at, _):
    add_latent_attention(w, c, f"{at}.self_attn")
    w.linear(f"{at}.mlp.gate", c["n_routed_experts"], c["hidden_size"])
    w.fused_experts(f"{at}.mlp.experts")
    w.mlp(f"{at}.mlp.shared_experts", c["n_shared_experts"] * c["moe_intermediate_size"])


WEIGHTS = {
    "deepseek_v3": lambda w, c: add_model(w, c, add_layer),
    "glm4_moe_lite": lambda w, c: add_model(w, c, add_layer),
    "mistral4": lambda w, c: add_model(w, c | {"num_experts": c["n_routed_experts"]}, add_mistral_layer),
}
