"""MiMo-V2-Flash. Its config has the published keys, of which transformers takes many from its defaults."""

from tiny_configs import WIDE, WINDOW, decoder, sizes
from tiny_sparse import EXPERTS, NO_GROUPS, READ_AS_WRITTEN, add_experts, add_model
from tiny_weights import norms


def heads(n_heads, n_kv, d_key, d_value):
    full = {"num_attention_heads": n_heads, "num_key_value_heads": n_kv, "head_dim": d_key, "v_head_dim": d_value}
    return full | {f"swa_{key}": value for key, value in full.items()} | {"swa_num_key_value_heads": 2 * n_kv}


CONFIGS = {
    "mimo2": decoder(
        "mimo_v2_flash",
        "MiMoV2FlashForCausalLM",
        **heads(4, 1, 96, 64),
        **EXPERTS,
        **NO_GROUPS,
        hybrid_layer_pattern=[0, 1],
        sliding_window=WINDOW,
        sliding_window_size=WINDOW,
        rope_theta=5e6,
        swa_rope_theta=1e4,
        partial_rotary_factor=0.334,
        attention_value_scale=0.707,
        moe_layer_freq=[0, 1],
        topk_method="noaux_tc",
        routed_scaling_factor=None,
        layernorm_epsilon=1e-5,
        num_nextn_predict_layers=3,
    )
}
AS_ITS_CONVERTER_WRITES = {"mimo2": {"sliding_window_size": WINDOW - 1}}
PUBLISHED_AS = {"mimo2": READ_AS_WRITTEN}
REAL_HEADS = {"mimo2": WIDE | heads(4, 1, 192, 128) | {"moe_intermediate_size": 256}}
FLASH = {"n_routed_experts": 10, "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "moe_layer_freq": [1, 1]}
TIMING = {
    "mimo2": sizes(2, 4096, 16384, 64, 4, 192, sliding_window_size=128, num_nextn_predict_layers=0)
    | heads(64, 4, 192, 128)
    | FLASH
}


def add_attention(w, c, at, slides):
    d_model, n_heads, n_kv = c["hidden_size"], c["num_attention_heads"], c["num_key_value_heads"] * (1 + slides)
    w.linear(f"{at}.q_proj", n_heads * c["head_dim"], d_model)
    w.linear(f"{at}.k_proj", n_kv * c["head_dim"], d_model)
    w.linear(f"{at}.v_proj", n_kv * c["v_head_dim"], d_model)
    w.linear(f"{at}.o_proj", d_model, n_heads * c["v_head_dim"])
    if slides:
        w.add(f"{at}.attention_sink_bias", n_heads, 1.0, 2.0)


def add_layer(w, c, at, layer):
    add_attention(w, c, f"{at}.self_attn", c["hybrid_layer_pattern"][layer])
    if c["moe_layer_freq"][layer]:
        add_experts(w, c, f"{at}.mlp")
    else:
        w.mlp(f"{at}.mlp", c["intermediate_size"])


def mimo(w, c):
    add_model(w, c | {"num_nextn_predict_layers": 0}, add_layer)
    for block in range(c.get("num_nextn_predict_layers", 0)):
        at = f"model.mtp.layers.{block}"
        norms(w, at, "enorm", "hnorm", "input_layernorm", "pre_mlp_layernorm", "final_layernorm")
        w.linear(f"{at}.eh_proj", c["hidden_size"], 2 * c["hidden_size"])
        add_attention(w, c, f"{at}.self_attn", slides=True)
        w.mlp(f"{at}.mlp", c["intermediate_size"])


WEIGHTS = {"mimo_v2_flash": mimo}
