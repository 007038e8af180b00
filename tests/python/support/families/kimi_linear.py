import numpy as np
from tiny_configs import decoder
from tiny_sparse import add_latent_attention, add_model, add_router

from families.deepseek2 import WIDE, latent


def linear_attention(n_heads, d_head, **others):
    return {"linear_attn_config": {"num_heads": n_heads, "head_dim": d_head, "short_conv_kernel_size": 4} | others}


# Layers are counted from 1.
THREE_LAYERS = {"kda_layers": [1, 3], "full_attn_layers": [2]}
CONFIGS = {
    "kimi-linear": decoder(
        "kimi_linear",
        "KimiLinearForCausalLM",
        num_hidden_layers=3,
        **linear_attention(4, 32, **THREE_LAYERS),
        **latent(4, None, 64, 32, 32, 64),
        first_k_dense_replace=1,
        num_experts=8,
        num_experts_per_token=3,
        num_shared_experts=1,
        num_expert_group=1,
        topk_group=1,
        moe_intermediate_size=32,
        moe_renormalize=True,
        moe_router_activation_func="sigmoid",
        routed_scaling_factor=2.446,
    )
}
# Otherwise the few tokens that rounding sends to other experts decide the error: 0.03 to 0.06, by the text.
ALL_EXPERTS = {"num_experts": 4, "num_experts_per_token": 4}
REAL_HEADS = {
    "kimi-linear": WIDE | ALL_EXPERTS | latent(2, None, 512, 64, 128, 128) | linear_attention(2, 128, **THREE_LAYERS)
}
TIMING = {  # 48B-A3B
    "kimi-linear": {"num_hidden_layers": 4, "hidden_size": 2304, "moe_intermediate_size": 1024}
    | {"first_k_dense_replace": 0, "num_experts": 32, "num_experts_per_token": 8}
    | latent(32, None, 512, 64, 128, 128)
    | linear_attention(32, 128, kda_layers=[1, 2, 3], full_attn_layers=[4])
}


def add_delta_attention(w, at, n_heads, d_head, has_low_rank_gates=True):
    d_model, width = w.config["hidden_size"], n_heads * d_head
    for part in "qkv":
        w.linear(f"{at}.{part}_proj", width, d_model)
        w.add(f"{at}.{part}_conv1d.weight", (width, 1, 4), 0.5)
    for gate in "fg":
        if has_low_rank_gates:
            w.linear(f"{at}.{gate}_a_proj", d_head, d_model)
            w.linear(f"{at}.{gate}_b_proj", width, d_head)
        else:
            w.linear(f"{at}.{gate}_proj", width, d_model)
    w.linear(f"{at}.b_proj", n_heads, d_model)
    w.add(f"{at}.dt_bias", width, 2.0, -4.0)  # Some channels remember across a page, and some forget at once.
    w.add(f"{at}.A_log", n_heads)
    w.norm(f"{at}.o_norm", d_head)
    w.linear(f"{at}.o_proj", d_model, width)


def add_layer(w, c, at, layer):
    linear, attention, moe = c["linear_attn_config"], f"{at}.self_attn", f"{at}.block_sparse_moe"
    if layer + 1 in linear["kda_layers"]:
        add_delta_attention(w, attention, linear["num_heads"], linear["head_dim"])
        w.tensors[f"{attention}.A_log"] = np.reshape(w.tensors[f"{attention}.A_log"], (1, 1, -1, 1))
    else:
        add_latent_attention(w, c, attention)
    if layer < c["first_k_dense_replace"]:
        w.mlp(f"{at}.mlp", c["intermediate_size"])
        return
    add_router(w, f"{moe}.gate", f"{moe}.gate.e_score_correction_bias", c["num_experts"])
    w.mlp(f"{moe}.shared_experts", c["moe_intermediate_size"])
    for expert in range(c["num_experts"]):
        w.mlp(f"{moe}.experts.{expert}", c["moe_intermediate_size"], parts=("w1", "w3", "w2"))


WEIGHTS = {"kimi_linear": lambda w, c: add_model(w, c, add_layer)}
