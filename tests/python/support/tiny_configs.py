"""The parts that the configs of tiny models share."""

N_VOCAB = 300
WINDOW = 24
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
# The least that K types can quantise.
WIDE = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 2, "num_key_value_heads": 1}
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"


def decoder(model_type, kind, **settings):
    return {
        "model_type": model_type,
        "architectures": [kind],
        "vocab_size": N_VOCAB,
        "hidden_size": 128,
        "intermediate_size": 160,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
    } | settings


def rope(kind, theta=10000.0, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta} | settings}


def stretched(kind, **settings):
    return rope(kind, factor=8.0, original_max_position_embeddings=64, **settings)


def sizes(layers, width, ffn, heads, kv_heads, head_dim, **others):
    attention = {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "head_dim": head_dim}
    return {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": ffn} | attention | others
