from tiny_configs import FULL, SLIDING, WIDE, WINDOW, decoder, sizes
from tiny_weights import attention, norms


def cohere(model_type, kind, **settings):
    own = {"sliding_window": WINDOW, "logit_scale": 0.25, "layer_norm_eps": 1e-5, "rope_theta": 5e4, "rotary_pct": 1.0}
    config = decoder(model_type, kind, num_hidden_layers=4, tie_word_embeddings=True, **own) | settings
    return {key: value for key, value in config.items() if value is not None}


def mixture(**settings):
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 64, "head_dim": 32}
    return cohere("cohere2_moe", "Cohere2MoeForCausalLM", **experts, **settings)


CONFIGS = {
    "cohere2": cohere("cohere2", "Cohere2ForCausalLM", rms_norm_eps=None),
    "cohere2moe": mixture(
        first_k_dense_replace=1,
        prefix_dense_intermediate_size=96,
        sliding_window_pattern=2,
        expert_selection_fn="sigmoid",
        norm_topk_prob=False,
        num_nextn_predict_layers=1,
    ),
    "cohere2moe-shared": mixture(
        num_hidden_layers=2, layer_types=[FULL, SLIDING], num_shared_experts=2, rms_norm_eps=None
    ),
}
REAL_HEADS = {"cohere2": WIDE, "cohere2moe": WIDE | {"head_dim": 128, "prefix_dense_intermediate_size": 512}}
TIMING = {
    "cohere2": sizes(2, 4096, 14336, 32, 8, 128, sliding_window=4096),  # Command R7B
    "cohere2moe": sizes(4, 2048, 768, 32, 4, 128, sliding_window=4096, num_experts=32, num_experts_per_tok=8)
    | {"prefix_dense_intermediate_size": 3072, "num_nextn_predict_layers": 0},
}


def add_feed_forward(w, c, at, layer):
    width = c["intermediate_size"]
    if "num_experts" not in c or layer < c.get("first_k_dense_replace", 0):
        w.mlp(at, c.get("prefix_dense_intermediate_size", width))
        return
    w.linear(f"{at}.gate", c["num_experts"], c["hidden_size"])
    for expert in range(c["num_experts"]):
        w.mlp(f"{at}.experts.{expert}", width)
    if "num_shared_experts" in c:
        w.mlp(f"{at}.shared_experts", c["num_shared_experts"] * width)


def add_weights(w, c):
    w.linear("model.embed_tokens", c["vocab_size"], c["hidden_size"])
    if not c["tie_word_embeddings"]:
        w.linear("lm_head", c["vocab_size"], c["hidden_size"])
    norms(w, "model", "norm")
    for layer in range(c["num_hidden_layers"] + c.get("num_nextn_predict_layers", 0)):
        at = f"model.layers.{layer}"
        norms(w, at, "input_layernorm")
        attention(w, c, f"{at}.self_attn")
        add_feed_forward(w, c, f"{at}.mlp", layer)
        if layer >= c["num_hidden_layers"]:
            norms(w, at, "enorm", "hnorm", "shared_head.norm")
            w.linear(f"{at}.eh_proj", c["hidden_size"], 2 * c["hidden_size"])


WEIGHTS = {"cohere2": add_weights, "cohere2_moe": add_weights}
