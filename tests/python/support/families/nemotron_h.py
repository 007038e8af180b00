from tiny_configs import WIDE, decoder, sizes
from tiny_weights import attention, norms

from families.granite import mamba2

LETTERS = {"mamba": "M", "attention": "*", "moe": "E"}
MAMBA = {"mamba_num_heads": 6, "mamba_head_dim": 32, "n_groups": 2, "ssm_state_size": 32, "conv_kernel": 4}
EXPERTS = {
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "n_shared_experts": 1,
    "moe_intermediate_size": 64,
    "moe_shared_expert_intermediate_size": 96,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "n_group": 1,
    "topk_group": 1,
}


def nemotron(**settings):
    own = {"num_hidden_layers": 4, "head_dim": 32, "layer_norm_epsilon": 1e-5, "chunk_size": 32}
    return decoder("nemotron_h", "NemotronHForCausalLM", **own, **MAMBA) | settings


CONFIGS = {
    "nemotron-h": nemotron(hybrid_override_pattern="M-*M", mlp_bias=True, time_step_limit=[0.0, float("inf")]),
    "nemotron-moe": nemotron(hybrid_override_pattern="ME*E", num_nextn_predict_layers=1, **EXPERTS),
    "nemotron-latent": nemotron(layers_block_type=["mamba", "moe", "attention", "moe"], moe_latent_size=96, **EXPERTS),
}
WIDE_EXPERTS = {"moe_intermediate_size": 256, "moe_shared_expert_intermediate_size": 256}
REAL_HEADS = {
    "nemotron-h": WIDE | {"head_dim": 128, "mamba_num_heads": 16, "mamba_head_dim": 80, "ssm_state_size": 128},
    "nemotron-latent": WIDE
    | WIDE_EXPERTS
    | {"head_dim": 128, "mamba_num_heads": 8, "mamba_head_dim": 64}
    | {"ssm_state_size": 128, "moe_latent_size": 256},
}
REAL_STATE = {"n_groups": 8, "ssm_state_size": 128}
TIMING = {
    "nemotron-h": sizes(4, 4480, 15680, 40, 8, 128, mamba_num_heads=128, mamba_head_dim=80, mlp_bias=False)
    | REAL_STATE,  # Nano 9B v2
    "nemotron-moe": sizes(4, 2688, 1856, 32, 2, 128, mamba_num_heads=64, mamba_head_dim=64, num_nextn_predict_layers=0)
    | {"hybrid_override_pattern": "ME*M", "n_routed_experts": 16, "num_experts_per_tok": 6}
    | {"moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712}
    | REAL_STATE,  # Nemotron 3 Nano
}


def mlp(w, at, d_in, width, bias=False):
    w.linear(f"{at}.up_proj", width, d_in, bias)
    w.linear(f"{at}.down_proj", d_in, width, bias)


def experts(w, c, at):
    d_model, d_latent = c["hidden_size"], c.get("moe_latent_size")
    w.linear(f"{at}.gate", c["n_routed_experts"], d_model)
    w.add(f"{at}.gate.e_score_correction_bias", c["n_routed_experts"], 0.1)
    for expert in range(c["n_routed_experts"]):
        mlp(w, f"{at}.experts.{expert}", d_latent or d_model, c["moe_intermediate_size"])
    mlp(w, f"{at}.shared_experts", d_model, c["moe_shared_expert_intermediate_size"])
    if d_latent:
        w.linear(f"{at}.fc1_latent_proj", d_latent, d_model)
        w.linear(f"{at}.fc2_latent_proj", d_model, d_latent)


def block(w, c, at, letter):
    norms(w, at, "norm")
    if letter == "M":
        mamba2(w, f"{at}.mixer", *(c[key] for key in MAMBA))
    elif letter == "*":
        attention(w, c, f"{at}.mixer")
    elif letter == "E":
        experts(w, c, f"{at}.mixer")
    else:
        mlp(w, f"{at}.mixer", c["hidden_size"], c["intermediate_size"], c["mlp_bias"])


def nemotron_h(w, c):
    d_model = c["hidden_size"]
    w.linear("backbone.embeddings", c["vocab_size"], d_model)
    for layer, letter in enumerate(c.get("hybrid_override_pattern") or map(LETTERS.get, c["layers_block_type"])):
        block(w, c, f"backbone.layers.{layer}", letter)
    norms(w, "backbone", "norm_f")
    w.linear("lm_head", c["vocab_size"], d_model)
    if c.get("num_nextn_predict_layers"):
        norms(w, "mtp.layers", "0.enorm", "0.hnorm", "1.final_layernorm")
        w.linear("mtp.layers.0.eh_proj", d_model, 2 * d_model)
        block(w, c, "mtp.layers.0", "*")
        block(w, c, "mtp.layers.1", "E")


WEIGHTS = {"nemotron_h": nemotron_h}
