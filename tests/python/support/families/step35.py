"""Step 3.5, inside the checkpoint of Step 3.7, which is the form that transformers reads."""

from tiny_configs import FULL, N_VOCAB, SLIDING, WINDOW
from tiny_sparse import READ_AS_WRITTEN, add_attention, add_model, add_router, nested, store_norms_less_one

# Each list has an entry for the block that predicts the token after next.
TEXT = {
    "model_type": "step3p5",
    "vocab_size": N_VOCAB,
    "hidden_size": 128,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_nextn_predict_layers": 1,
    "max_position_embeddings": 512,
    "num_attention_heads": 4,
    "num_attention_groups": 2,
    "head_dim": 32,
    "attention_other_setting": {"attention_type": SLIDING, "num_attention_heads": 6, "num_attention_groups": 2},
    "layer_types": [FULL, SLIDING, FULL, SLIDING],
    "sliding_window": WINDOW,
    "rope_theta": [5e4, 1e3, 5e4, 1e3],
    "partial_rotary_factors": [0.5, 1.0, 0.5, 1.0],
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 2.0,
        "original_max_position_embeddings": 64,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
    },
    "moe_layers_enum": "1,2",
    "moe_num_experts": 6,
    "moe_top_k": 2,
    "moe_intermediate_size": 32,
    "share_expert_dim": 64,
    "moe_router_activation": "sigmoid",
    "moe_router_scaling_factor": 3.0,
    "norm_expert_weight": True,
    "swiglu_limits": [0.0, 0.0, 0.75, 0.0],
    "swiglu_limits_shared": [0.0, 1.25, 0.0, 0.0],
}
TOWER = {"num_hidden_layers": 0, "hidden_size": 16, "num_attention_heads": 1, "image_size": 56}


def with_heads(n_full, n_sliding, n_kv, **settings):
    sliding = {"num_attention_heads": n_sliding, "num_attention_groups": n_kv}
    heads = {"num_attention_heads": n_full, "num_attention_groups": n_kv, "attention_other_setting": sliding}
    return {"text_config": TEXT | heads | {"head_dim": 128} | settings}


CONFIGS = {"step35": nested("step3p7", "Step3p7ForConditionalGeneration", TEXT, vision_config=TOWER)}
PUBLISHED_AS = {"step35": READ_AS_WRITTEN}
REAL_HEADS = {"step35": with_heads(2, 3, 1, hidden_size=256, intermediate_size=512, moe_intermediate_size=256)}
FLASH = {"hidden_size": 4096, "moe_intermediate_size": 1280, "share_expert_dim": 1280, "sliding_window": 512}
TWO_LAYERS = {"num_hidden_layers": 2, "num_nextn_predict_layers": 0, "moe_layers_enum": "0,1"} | {
    key: value[:2] for key, value in TEXT.items() if isinstance(value, list)
}
LIMITS = {"vocab_size": 16384, "max_position_embeddings": 4096, "moe_num_experts": 12, "moe_top_k": 8}
TIMING = {"step35": with_heads(64, 96, 8, **FLASH, **TWO_LAYERS, **LIMITS)}


def add_experts(w, c, at):
    n_experts, d_model, width = c["moe_num_experts"], c["hidden_size"], c["moe_intermediate_size"]
    add_router(w, f"{at}.moe.gate", f"{at}.moe.router_bias", n_experts)
    for part, n_out, n_in in (("gate", width, d_model), ("up", width, d_model), ("down", d_model, width)):
        w.add(f"{at}.moe.{part}_proj.weight", (n_experts, n_out, n_in), n_in**-0.5)
    w.mlp(f"{at}.share_expert", c["share_expert_dim"])


def add_layer(w, c, at, layer):
    n_heads = (c["attention_other_setting"] if c["layer_types"][layer] == SLIDING else c)["num_attention_heads"]
    add_attention(w, c | {"num_key_value_heads": c["num_attention_groups"]}, f"{at}.self_attn", n_heads, False, True)
    w.linear(f"{at}.self_attn.g_proj", n_heads, c["hidden_size"])
    if str(layer) in c["moe_layers_enum"].split(","):
        add_experts(w, c, at)
    else:
        w.mlp(f"{at}.mlp", c["intermediate_size"])
    if layer >= c["num_hidden_layers"]:
        w.linear(f"{at}.shared_head.output", c["vocab_size"], c["hidden_size"])


def step(w, config):
    add_model(w, config["text_config"], add_layer)
    store_norms_less_one(w)
    w.tensors = {name.replace(".shared_head.", ".transformer.shared_head."): t for name, t in w.tensors.items()}


WEIGHTS = {"step3p7": step}
