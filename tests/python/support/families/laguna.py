"""Laguna XS, with sliding layers and a gate for each head, and Laguna M, with a gate for each number."""

from tiny_configs import FULL, SLIDING, WIDE, WINDOW, decoder, sizes
from tiny_sparse import add_attention, add_model, add_router

YARN = {"rope_type": "yarn", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 64}


def laguna(**settings):
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_routed_scaling_factor": 2.5}
    widths = {"head_dim": 32, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 64}
    return decoder("laguna", "LagunaForCausalLM", mlp_layer_types=["dense", "sparse"], **experts, **widths) | settings


CONFIGS = {
    "laguna-xs": laguna(
        gating=True,
        layer_types=[FULL, SLIDING],
        sliding_window=WINDOW,
        num_attention_heads_per_layer=[4, 6],
        rope_parameters={
            FULL: YARN | {"partial_rotary_factor": 0.5},
            SLIDING: {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0},
        },
    ),
    "laguna-m": laguna(
        gating="per-element",
        layer_types=[FULL, FULL],
        sliding_window=0,
        moe_router_logit_softcapping=1.5,
        rope_parameters={FULL: YARN},
    ),
}
AS_LLAMA_CPP_RUNS = AS_ITS_CONVERTER_WRITES = {"laguna-m": {"moe_router_logit_softcapping": 0.0}}
REAL_HEADS = {"laguna-xs": WIDE | {"head_dim": 128, "moe_intermediate_size": 256}}
TIMING = {
    "laguna-xs": sizes(2, 2048, 8192, 48, 8, 128, sliding_window=512, num_attention_heads_per_layer=[48, 64])
    | {"num_experts": 32, "num_experts_per_tok": 8, "mlp_layer_types": ["sparse", "sparse"]}
    | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}
}


def add_layer(w, c, at, layer):
    n_heads = c.get("num_attention_heads_per_layer", [c["num_attention_heads"]] * (layer + 1))[layer]
    add_attention(w, c, f"{at}.self_attn", n_heads, normalises=True)
    w.linear(f"{at}.self_attn.g_proj", n_heads * (1 if c["gating"] is True else c["head_dim"]), c["hidden_size"])
    if c["mlp_layer_types"][layer] == "dense":
        w.mlp(f"{at}.mlp", c["intermediate_size"])
        return
    add_router(w, f"{at}.mlp.gate", f"{at}.mlp.experts.e_score_correction_bias", c["num_experts"])
    for expert in range(c["num_experts"]):
        w.mlp(f"{at}.mlp.experts.{expert}", c["moe_intermediate_size"])
    w.mlp(f"{at}.mlp.shared_expert", c["shared_expert_intermediate_size"])


WEIGHTS = {"laguna": lambda w, c: add_model(w, c, add_layer)}
