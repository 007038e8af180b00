from tiny_configs import N_VOCAB

# As in the published configs, which have Nomic's own keys, and since transformers took the model in, its keys too.
NOMICS = {
    "activation_function": "swiglu",
    "n_positions": 8192,
    "max_trained_positions": 2048,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    **dict.fromkeys(["causal", "prenorm", "rotary_emb_interleaved"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}
NOMICS_KEY_FOR = {
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "layer_norm_eps": "layer_norm_epsilon",
    "rope_theta": "rotary_emb_base",
}


def sizes(layers, width, ffn, heads):
    return {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": ffn, "num_attention_heads": heads}


CONFIGS = {
    "nomic-bert": {
        "model_type": "nomic_bert",
        "architectures": ["NomicBertModel"],
        "vocab_size": N_VOCAB,
        "type_vocab_size": 2,
        "max_position_embeddings": 256,
        "layer_norm_eps": 1e-5,
        "rope_theta": 500.0,
        **sizes(2, 128, 160, 4),
        **NOMICS,
    }
}
EMBEDDERS = {"nomic-bert": "mean"}
REAL_HEADS = {"nomic-bert": sizes(2, 256, 512, 4)}
TIMING = {"nomic-bert": sizes(12, 768, 3072, 12)}


def add_weights(w, c):
    d = c["hidden_size"]
    w.linear("embeddings.word_embeddings", c["vocab_size"], d)
    w.linear("embeddings.token_type_embeddings", c["type_vocab_size"], d)
    w.norm("emb_ln", d, bias=True)
    for layer in range(c["num_hidden_layers"]):
        at = f"encoder.layers.{layer}"
        w.linear(f"{at}.attn.Wqkv", 3 * d, d)
        w.linear(f"{at}.attn.out_proj", d, d)
        w.mlp(f"{at}.mlp", c["intermediate_size"], parts=("fc12", "fc11", "fc2"))
        w.norm(f"{at}.norm1", d, bias=True)
        w.norm(f"{at}.norm2", d, bias=True)


WEIGHTS = {"nomic_bert": add_weights}
