import tiny_weights
from tiny_configs import FULL, LINEAR, WIDE, decoder, rope, sizes

DELTA_HEADS = {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
DELTA_HEADS |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
REAL_DELTA_HEADS = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "head_dim": 256}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
EXPERTS |= {"shared_expert_intermediate_size": 96}
WIDE_EXPERTS = {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}

CONFIGS = {
    "qwen3next": decoder(
        "qwen3_next",
        "Qwen3NextForCausalLM",
        num_hidden_layers=3,
        full_attention_interval=2,
        layer_types=[LINEAR, FULL, LINEAR],
        head_dim=32,
        **DELTA_HEADS,
        **EXPERTS,
        **rope("default", 1e5, partial_rotary_factor=0.25),
    )
}
REAL_HEADS = {"qwen3next": WIDE | WIDE_EXPERTS | REAL_DELTA_HEADS | {"linear_num_value_heads": 4}}
TIMING = {  # 80B-A3B
    "qwen3next": sizes(4, 2048, 5120, 16, 2, 256, linear_num_key_heads=16, linear_num_value_heads=32)
    | REAL_DELTA_HEADS
    | {"layer_types": [LINEAR, LINEAR, LINEAR, FULL], "full_attention_interval": 4}
    | {"num_experts": 32, "num_experts_per_tok": 10}
    | {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}
}


def norm(w, name, width):
    """These store their difference from 1."""
    w.add(f"{name}.weight", width, 0.2)


def gated_attention(w, c, at):
    d_model, (n_heads, n_kv, d) = c["hidden_size"], tiny_weights.head_sizes(c)
    for part, count in (("q", 2 * n_heads), ("k", n_kv), ("v", n_kv)):
        w.linear(f"{at}.{part}_proj", count * d, d_model)
    norm(w, f"{at}.q_norm", d)
    norm(w, f"{at}.k_norm", d)
    w.linear(f"{at}.o_proj", d_model, n_heads * d)


def router_and_shared_expert(w, c, at):
    w.linear(f"{at}.gate", c["num_experts"], c["hidden_size"])
    w.mlp(f"{at}.shared_expert", c["shared_expert_intermediate_size"])
    w.linear(f"{at}.shared_expert_gate", 1, c["hidden_size"])


def delta_net(w, c, at):
    """Qwen3.5's, with its four projections as two."""
    tiny_weights.delta_net(w, c, at)
    for first, second in (("qkv", "z"), ("b", "a")):
        n_rows = sum(len(w.tensors.pop(f"{at}.in_proj_{part}.weight")) for part in (first, second))
        w.linear(f"{at}.in_proj_{first}{second}", n_rows, c["hidden_size"])


def layer(w, c, at, kind):
    norm(w, f"{at}.input_layernorm", c["hidden_size"])
    norm(w, f"{at}.post_attention_layernorm", c["hidden_size"])
    if kind == LINEAR:
        delta_net(w, c, f"{at}.linear_attn")
    else:
        gated_attention(w, c, f"{at}.self_attn")
    router_and_shared_expert(w, c, f"{at}.mlp")
    for expert in range(c["num_experts"]):
        w.mlp(f"{at}.mlp.experts.{expert}", c["moe_intermediate_size"])


def weights(w, c):
    d_model = c["hidden_size"]
    w.linear("model.embed_tokens", c["vocab_size"], d_model)
    w.linear("lm_head", c["vocab_size"], d_model)
    for index, kind in enumerate(c["layer_types"]):
        layer(w, c, f"model.layers.{index}", kind)
    layer(w, c, "mtp.layers.0", FULL)
    w.linear("mtp.fc", d_model, 2 * d_model)
    for name in ("model.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"):
        norm(w, name, d_model)


WEIGHTS = {"qwen3_next": weights}
