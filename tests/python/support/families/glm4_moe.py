"""GLM-4.5, with the norms on its heads that the Air model lacks."""

from tiny_configs import WIDE, decoder, sizes
from tiny_sparse import EXPERTS, NO_GROUPS, add_attention, add_feed_forward, add_model

CONFIGS = {
    "glm4moe": decoder(
        "glm4_moe",
        "Glm4MoeForCausalLM",
        head_dim=64,
        attention_bias=True,
        use_qk_norm=True,
        rope_theta=1e6,
        num_nextn_predict_layers=1,
        first_k_dense_replace=1,
        n_shared_experts=1,
        routed_scaling_factor=2.5,
        **EXPERTS,
        **NO_GROUPS,
    )
}
REAL_HEADS = {"glm4moe": WIDE | {"head_dim": 128, "moe_intermediate_size": 256, "use_qk_norm": False}}
AIR = {"n_routed_experts": 16, "num_experts_per_tok": 8, "moe_intermediate_size": 1408, "use_qk_norm": False}
TIMING = {"glm4moe": sizes(2, 4096, 10944, 96, 8, 128, first_k_dense_replace=0, num_nextn_predict_layers=0) | AIR}


def add_layer(w, c, at, layer):
    add_attention(w, c, f"{at}.self_attn", bias=c["attention_bias"], normalises=c["use_qk_norm"])
    add_feed_forward(w, c, f"{at}.mlp", layer)


WEIGHTS = {"glm4_moe": lambda w, c: add_model(w, c, add_layer)}
