from tiny_configs import WIDE, WINDOW, decoder, sizes

YARN = {
    "rope_type": "yarn",
    "factor": 8.0,
    "original_max_position_embeddings": 64,
    "attention_factor": 1.2079441541679836,
}

CONFIGS = {
    "olmo2": decoder("olmo2", "Olmo2ForCausalLM", rope_theta=5e5),
    "olmo3": decoder(
        "olmo3", "Olmo3ForCausalLM", num_hidden_layers=4, sliding_window=WINDOW, rope_theta=5e5, rope_scaling=YARN
    ),
}
REAL_HEADS = {"olmo3": WIDE}
TIMING = {"olmo2": sizes(4, 2048, 8192, 16, 16, 128)}  # 1B


def olmo(w, c):
    d_model = c["hidden_size"]
    d_cache = d_model // c["num_attention_heads"] * c["num_key_value_heads"]
    w.linear("model.embed_tokens", c["vocab_size"], d_model)
    for layer in range(c["num_hidden_layers"]):
        at = f"model.layers.{layer}"
        for part, width in (("q", d_model), ("k", d_cache), ("v", d_cache), ("o", d_model)):
            w.linear(f"{at}.self_attn.{part}_proj", width, d_model)
        w.norm(f"{at}.self_attn.q_norm", d_model)
        w.norm(f"{at}.self_attn.k_norm", d_cache)
        w.mlp(f"{at}.mlp", c["intermediate_size"])
        w.norm(f"{at}.post_attention_layernorm", d_model)
        w.norm(f"{at}.post_feedforward_layernorm", d_model)
    w.norm("model.norm", d_model)
    w.linear("lm_head", c["vocab_size"], d_model)


WEIGHTS = {"olmo2": olmo, "olmo3": olmo}
