"""The parts that the tiny models of DeepSeek V3 and its followers share: sigmoid routers, shared experts, latent
attention, and blocks for multi-token prediction after the last layer."""

from tiny_weights import head_sizes, norms

EXPERTS = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "norm_topk_prob": True}
GROUPS = {"n_group": 4, "topk_group": 2}
NO_GROUPS = {"n_group": 1, "topk_group": 1}
# llama.cpp's converter reads a config through transformers if that knows the type, which renames the keys it needs.
READ_AS_WRITTEN = {"model_type": "unknown"}


def nested(model_type, kind, text, **others):
    """The config of a multimodal checkpoint."""
    text = {key: value for key, value in text.items() if key != "architectures"}
    outer = {"model_type": model_type, "architectures": [kind], "tie_word_embeddings": False}
    return outer | {"text_config": text} | others


def add_model(w, c, add_layer, root="model", head="lm_head"):
    """`add_layer` takes the weights, the config, a layer's prefix and its number."""
    d_model, n_layers = c["hidden_size"], c["num_hidden_layers"]
    w.config = c
    w.linear(f"{root}.embed_tokens", c["vocab_size"], d_model)
    w.linear(head, c["vocab_size"], d_model)
    norms(w, root, "norm")
    for layer in range(n_layers + c.get("num_nextn_predict_layers", 0)):
        at = f"{root}.layers.{layer}"
        norms(w, at, "input_layernorm", "post_attention_layernorm")
        add_layer(w, c, at, layer)
        if layer >= n_layers:
            norms(w, at, "enorm", "hnorm", "shared_head.norm")
            w.linear(f"{at}.eh_proj", d_model, 2 * d_model)


def store_norms_less_one(w):
    for name, tensor in w.tensors.items():
        tensor -= name.endswith("norm.weight")


def add_attention(w, c, at, n_heads=None, bias=False, normalises=False):
    d_model, (n_usual, n_kv, d) = c["hidden_size"], head_sizes(c)
    n_heads = n_heads or n_usual
    for part, count in (("q", n_heads), ("k", n_kv), ("v", n_kv)):
        w.linear(f"{at}.{part}_proj", count * d, d_model, bias)
    w.linear(f"{at}.o_proj", d_model, n_heads * d)
    if normalises:
        w.norm(f"{at}.q_norm", d)
        w.norm(f"{at}.k_norm", d)


def add_latent_attention(w, c, at):
    d_model, n_heads, bias = c["hidden_size"], c["num_attention_heads"], c.get("attention_bias", False)
    d_rope, d_plain, d_value = c["qk_rope_head_dim"], c["qk_nope_head_dim"], c["v_head_dim"]
    if c["q_lora_rank"]:
        w.linear(f"{at}.q_a_proj", c["q_lora_rank"], d_model, bias)
        w.norm(f"{at}.q_a_layernorm", c["q_lora_rank"])
        w.linear(f"{at}.q_b_proj", n_heads * (d_plain + d_rope), c["q_lora_rank"])
    else:
        w.linear(f"{at}.q_proj", n_heads * (d_plain + d_rope), d_model)
    w.linear(f"{at}.kv_a_proj_with_mqa", c["kv_lora_rank"] + d_rope, d_model, bias)
    w.norm(f"{at}.kv_a_layernorm", c["kv_lora_rank"])
    w.linear(f"{at}.kv_b_proj", n_heads * (d_plain + d_value), c["kv_lora_rank"])
    w.linear(f"{at}.o_proj", d_model, n_heads * d_value, bias)


def add_router(w, name, bias_name, n_experts):
    """The bias is large enough to change many choices."""
    w.linear(name, n_experts, w.config["hidden_size"])
    w.add(bias_name, n_experts, 0.1)


def add_experts(w, c, at):
    add_router(w, f"{at}.gate", f"{at}.gate.e_score_correction_bias", c["n_routed_experts"])
    for expert in range(c["n_routed_experts"]):
        w.mlp(f"{at}.experts.{expert}", c["moe_intermediate_size"])
    if c.get("n_shared_experts"):
        w.mlp(f"{at}.shared_experts", c["n_shared_experts"] * c["moe_intermediate_size"])


def add_feed_forward(w, c, at, layer):
    if layer < c["first_k_dense_replace"]:
        w.mlp(at, c["intermediate_size"])
    else:
        add_experts(w, c, at)
