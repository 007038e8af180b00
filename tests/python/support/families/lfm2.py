from tiny_configs import FULL, SLIDING, WIDE, WINDOW, decoder, rope, sizes
from tiny_weights import attention, head_sizes, norms

CONV = "conv"
PARTS = ("w1", "w3", "w2")


def lfm(model_type, kind, *layer_types, **settings):
    layers = {"num_hidden_layers": len(layer_types), "layer_types": list(layer_types)}
    config = decoder(model_type, kind, **layers, norm_eps=1e-4, conv_L_cache=3, tie_word_embeddings=True) | settings
    del config["rms_norm_eps"]
    return config


FIXED_WIDTH = {"block_auto_adjust_ff_dim": False, "block_ffn_dim_multiplier": 1.0, "block_multiple_of": 32}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "num_dense_layers": 1}
ROPES = {
    SLIDING: {"rope_type": "default", "rope_theta": 1e3},
    FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
}
LFM3 = {"head_dim": 64, "conv_L_cache": 7, "conv_bias": True, "sliding_window": WINDOW, "rope_parameters": ROPES}

CONFIGS = {
    "lfm2-dense": lfm("lfm2", "Lfm2ForCausalLM", CONV, FULL, CONV, **FIXED_WIDTH),
    "lfm2-moe": lfm("lfm2_moe", "Lfm2MoeForCausalLM", CONV, FULL, CONV, **EXPERTS, **rope("default", 1e6)),
    "lfm3": lfm("lfm3", "Lfm3ForCausalLM", CONV, SLIDING, FULL, **LFM3),
}
NOT_IN_LLAMA_CPP = {"lfm3": "it is newer than the commit that the tests use"}
REAL_HEADS = {
    "lfm2-moe": WIDE | {"num_attention_heads": 4, "moe_intermediate_size": 256},
    "lfm3": WIDE | {"head_dim": 128},
}
TIMING = {
    "lfm2-dense": sizes(3, 2048, 8192, 32, 8, 64),  # 1.2B
    "lfm2-moe": sizes(3, 2048, 7168, 32, 8, 64, num_experts=16, num_experts_per_tok=4, moe_intermediate_size=1792),
}


def short_convolution(w, c, at):
    d_model, bias = c["hidden_size"], c.get("conv_bias", False)
    w.linear(f"{at}.in_proj", 3 * d_model, d_model, bias)
    w.add(f"{at}.conv.weight", (d_model, 1, c["conv_L_cache"]), c["conv_L_cache"] ** -0.5)
    if bias:
        w.add(f"{at}.conv.bias", d_model)
    w.linear(f"{at}.out_proj", d_model, d_model, bias)


def normed_attention(w, c, at):
    n_heads, _, d_head = head_sizes(c)
    is_third = c["model_type"] == "lfm3"
    attention(w, c, at)
    for part in "qk":
        w.norm(f"{at}.{part}_{'norm' if is_third else 'layernorm'}", d_head)
    if is_third:
        w.linear(f"{at}.gate_proj", n_heads, c["hidden_size"])
    else:
        w.tensors[f"{at}.out_proj.weight"] = w.tensors.pop(f"{at}.o_proj.weight")


def experts(w, c, at):
    w.linear(f"{at}.gate", c["num_experts"], c["hidden_size"])
    w.add(f"{at}.expert_bias", c["num_experts"], 0.1)
    for expert in range(c["num_experts"]):
        w.mlp(f"{at}.experts.{expert}", c["moe_intermediate_size"], parts=PARTS)


def liquid(w, c):
    w.linear("model.embed_tokens", c["vocab_size"], c["hidden_size"])
    for layer, kind in enumerate(c["layer_types"]):
        at = f"model.layers.{layer}"
        norms(w, at, "operator_norm", "ffn_norm")
        if c["model_type"] == "lfm3":
            norms(w, at, "post_operator_norm", "post_ffn_norm")
        if kind == CONV:
            short_convolution(w, c, f"{at}.conv")
        else:
            normed_attention(w, c, f"{at}.self_attn")
        if "num_experts" in c and layer >= c["num_dense_layers"]:
            experts(w, c, f"{at}.feed_forward")
        else:
            w.mlp(f"{at}.feed_forward", c["intermediate_size"], parts=PARTS)
    norms(w, "model", "embedding_norm")


WEIGHTS = dict.fromkeys(("lfm2", "lfm2_moe", "lfm3"), liquid)
