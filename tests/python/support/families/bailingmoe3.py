"""Ling 3."""

from tiny_configs import decoder
from tiny_sparse import GROUPS, add_latent_attention, add_model, add_router

from families.deepseek2 import WIDE, latent
from families.kimi_linear import add_delta_attention


def expert_width(width):
    return {"moe_intermediate_size": width, "moe_shared_expert_intermediate_size": width}


def limits(routed, shared):
    return {"expert_swiglu_limit_list": routed, "share_expert_swiglu_limit_list": shared}


CONFIGS = {
    "ling3": decoder(
        "bailing_hybrid",
        "BailingHybridForCausalLM",
        num_hidden_layers=4,
        layer_group_size=2,
        num_nextn_predict_layers=1,
        rms_norm_eps=1e-6,
        head_dim=32,
        short_conv_kernel_size=4,
        no_kda_lora=True,
        kda_safe_gate=True,
        kda_lower_bound=-4.0,
        **latent(4, 96, 64, 32, 32, 64),
        rope_theta=6e6,
        partial_rotary_factor=0.5,
        gated_attention_proj_granularity_type="head_wise",
        first_k_dense_replace=1,
        num_experts=8,
        num_experts_per_tok=3,
        num_shared_experts=1,
        **GROUPS,
        **expert_width(32),
        **limits([0, 0, 1.0, 0.5], [0, 1.5, 0, 0.7]),
        norm_topk_prob=True,
        score_function="sigmoid",
        routed_scaling_factor=2.5,
    )
}
# The converter is older than transformers' config class, which renames keys. It reads an unknown type's config itself.
UNKNOWN = "ling3"
PUBLISHED_AS = {"ling3": {"architectures": ["BailingMoeV3ForCausalLM"], "model_type": UNKNOWN}}
REAL_HEADS = {
    "ling3": WIDE | expert_width(256) | latent(2, 256, 512, 64, 128, 128) | {"head_dim": 128},
}
TIMING = {  # Tiny
    "ling3": {"hidden_size": 1536, "head_dim": 128, "layer_group_size": 4, "num_nextn_predict_layers": 0}
    | {"first_k_dense_replace": 0, "num_experts": 32, "num_experts_per_tok": 8}
    | latent(16, 256, 512, 64, 128, 128)
    | expert_width(512)
    | limits(None, None)
}


def add_layer(w, c, at, layer):
    attention, is_draft_block = f"{at}.attention", layer >= c["num_hidden_layers"]
    if is_draft_block or (layer + 1) % c["layer_group_size"] == 0:
        add_latent_attention(w, c, attention)
        w.tensors[f"{attention}.dense.weight"] = w.tensors.pop(f"{attention}.o_proj.weight")
        w.linear(f"{attention}.g_proj", c["num_attention_heads"], c["hidden_size"])
    else:
        add_delta_attention(w, attention, c["num_attention_heads"], c["head_dim"], has_low_rank_gates=False)
    if layer < c["first_k_dense_replace"]:
        w.mlp(f"{at}.mlp", c["intermediate_size"])
        return
    add_router(w, f"{at}.mlp.gate", f"{at}.mlp.gate.expert_bias", c["num_experts"])
    w.mlp(f"{at}.mlp.shared_experts", c["moe_shared_expert_intermediate_size"])
    for index in range(c["num_experts"]):
        w.mlp(f"{at}.mlp.experts.{index}", c["moe_intermediate_size"])


def weights(w, c):
    add_model(w, c, add_layer)
    w.tensors = {
        name.replace("embed_tokens", "word_embeddings").replace("shared_head.norm", "final_layernorm"): tensor
        for name, tensor in w.tensors.items()
    }


WEIGHTS = {"bailing_hybrid": weights, UNKNOWN: weights}
