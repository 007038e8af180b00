from tiny_configs import WIDE, decoder, sizes
from tiny_weights import attention, norms

MULTIPLIERS = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.125,
    "residual_multiplier": 0.25,
    "logits_scaling": 6.0,
}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 64, "shared_intermediate_size": 96}
NO_EXPERTS = {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 160}
MAMBA = {"mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 32, "mamba_d_conv": 4, "mamba_expand": 2}


def granite4(position_embedding_type, *layer_types):
    layers = {"num_hidden_layers": len(layer_types), "layer_types": list(layer_types)}
    own = {"position_embedding_type": position_embedding_type, "mamba_chunk_size": 32, "tie_word_embeddings": True}
    return decoder("granitemoehybrid", "GraniteMoeHybridForCausalLM", **layers, **own, **MAMBA, **MULTIPLIERS)


CONFIGS = {
    "granite3": decoder("granite", "GraniteForCausalLM", attention_bias=True, mlp_bias=True, rope_theta=1e7)
    | MULTIPLIERS,
    "granite3-moe": decoder("granitemoeshared", "GraniteMoeSharedForCausalLM", **EXPERTS, **MULTIPLIERS),
    "granite4-dense": granite4("rope", "attention", "attention") | NO_EXPERTS,
    "granite4-hybrid": granite4("nope", "mamba", "attention", "mamba") | EXPERTS,
}
WIDE_EXPERTS = {"num_attention_heads": 4, "intermediate_size": 256, "shared_intermediate_size": 256}
REAL_HEADS = {
    "granite3-moe": WIDE | WIDE_EXPERTS,
    "granite4-hybrid": WIDE | WIDE_EXPERTS | {"mamba_n_groups": 1, "mamba_d_state": 128},
}
TINY_H = {"layer_types": ["mamba"] * 3 + ["attention"], "mamba_n_heads": 48, "mamba_n_groups": 1, "mamba_d_state": 128}
TIMING = {
    "granite3": sizes(4, 2048, 8192, 32, 8, 64, attention_bias=False, mlp_bias=False),  # 2B
    "granite3-moe": sizes(4, 1024, 512, 16, 8, 64, shared_intermediate_size=0)
    | {"num_local_experts": 32, "num_experts_per_tok": 8},  # 1B-A400M
    "granite4-hybrid": sizes(4, 1536, 512, 12, 4, 128, shared_intermediate_size=1024, **TINY_H)
    | {"num_local_experts": 32, "num_experts_per_tok": 6},  # H-Tiny
}


def mamba2(w, at, n_heads, d_head, n_groups, d_state, n_taps):
    d_model, d_inner = w.config["hidden_size"], n_heads * d_head
    n_channels = d_inner + 2 * n_groups * d_state
    w.linear(f"{at}.in_proj", d_inner + n_channels + n_heads, d_model)
    w.add(f"{at}.conv1d.weight", (n_channels, 1, n_taps), 0.5)
    w.add(f"{at}.conv1d.bias", n_channels)
    w.add(f"{at}.dt_bias", n_heads, 0.3, -2.0)
    w.add(f"{at}.A_log", n_heads, 1.0, -1.5)  # Slow enough to remember across a page.
    w.add(f"{at}.D", n_heads, 0.5, 1.0)
    w.norm(f"{at}.norm", d_inner)
    w.linear(f"{at}.out_proj", d_model, d_inner)


def feed_forward(w, c, at):
    d_model, width = c["hidden_size"], c["intermediate_size"]
    if n_experts := c["num_local_experts"]:
        w.linear(f"{at}.block_sparse_moe.router.layer", n_experts, d_model)
        w.add(f"{at}.block_sparse_moe.input_linear.weight", (n_experts, 2 * width, d_model), d_model**-0.5)
        w.add(f"{at}.block_sparse_moe.output_linear.weight", (n_experts, d_model, width), width**-0.5)
    if width := c["shared_intermediate_size"]:
        w.linear(f"{at}.shared_mlp.input_linear", 2 * width, d_model)
        w.linear(f"{at}.shared_mlp.output_linear", d_model, width)


def granite(w, c):
    d_model = c["hidden_size"]
    w.add("model.embed_tokens.weight", (c["vocab_size"], d_model), 0.02)  # Else its multiplier would drown the layers.
    for layer, kind in enumerate(c.get("layer_types", ["attention"] * c["num_hidden_layers"])):
        at = f"model.layers.{layer}"
        norms(w, at, "input_layernorm", "post_attention_layernorm")
        if kind == "mamba":
            n_heads, n_groups, d_state = c["mamba_n_heads"], c["mamba_n_groups"], c["mamba_d_state"]
            mamba2(
                w, f"{at}.mamba", n_heads, c["mamba_expand"] * d_model // n_heads, n_groups, d_state, c["mamba_d_conv"]
            )
        else:
            attention(w, c, f"{at}.self_attn")
        feed_forward(w, c, at)
    norms(w, "model", "norm")
    if not c["tie_word_embeddings"]:
        w.linear("lm_head", c["vocab_size"], d_model)


WEIGHTS = {"granitemoeshared": granite, "granitemoehybrid": granite}
