from tiny_configs import FULL, N_VOCAB, ONE_LABEL, SLIDING, WINDOW


def sizes(layers, width, ffn, heads):
    return {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": ffn, "num_attention_heads": heads}


def modern_bert(kind, **settings):
    tables = {"vocab_size": N_VOCAB, "max_position_embeddings": 256, "cls_token_id": 0, "sep_token_id": 2}
    own = {"local_attention": WINDOW, "norm_eps": 1e-5, "layer_norm_eps": 1e-5}
    return {"model_type": "modernbert", "architectures": [kind]} | sizes(3, 128, 160, 4) | tables | own | settings


def reranker(**settings):
    return modern_bert("ModernBertForSequenceClassification", **ONE_LABEL, **settings)


ROPES = {kind: {"rope_type": "default", "rope_theta": theta} for kind, theta in ((FULL, 8e4), (SLIDING, 500.0))}
BIASES = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)

CONFIGS = {
    "modernbert": modern_bert(
        "ModernBertModel", global_attn_every_n_layers=2, global_rope_theta=8e4, local_rope_theta=500.0
    ),
    "modernbert-mean-reranker": reranker(classifier_pooling="mean"),
    "modernbert-biases-reranker": reranker(
        layer_types=[SLIDING, FULL, SLIDING],
        rope_parameters=ROPES,
        hidden_activation="silu",
        classifier_activation="silu",
        **BIASES,
    ),
}
EMBEDDERS = {"modernbert": "cls"}
REAL_HEADS = {"modernbert": sizes(3, 256, 512, 4)}
TIMING = {"modernbert": sizes(22, 768, 1152, 12) | {"local_attention": 128, "global_attn_every_n_layers": 3}}
NOT_IN_LLAMA_CPP = {"modernbert-biases-reranker": "it has no biases, and ranks by the mean only"}


def add_weights(w, c):
    d, width, bias = c["hidden_size"], c["intermediate_size"], c.get("norm_bias", False)
    root = "model." if "id2label" in c else ""
    w.linear(f"{root}embeddings.tok_embeddings", c["vocab_size"], d)
    w.norm(f"{root}embeddings.norm", d, bias)
    w.norm(f"{root}final_norm", d, bias)
    shapes = {"attn.Wqkv": (3 * d, d), "attn.Wo": (d, d), "mlp.Wi": (2 * width, d), "mlp.Wo": (d, width)}
    for layer in range(c["num_hidden_layers"]):
        for name, shape in shapes.items():
            w.linear(f"{root}layers.{layer}.{name}", *shape, bias)
        for name in ("attn_norm", "mlp_norm") if layer else ("mlp_norm",):
            w.norm(f"{root}layers.{layer}.{name}", d, bias)
    if "id2label" in c:
        w.linear("head.dense", d, d, bias)
        w.norm("head.norm", d, bias)
        w.linear("classifier", 1, d, bias=True)


WEIGHTS = {"modernbert": add_weights}
