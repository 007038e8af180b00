from tiny_configs import N_VOCAB, WINDOW

LOCAL, GLOBAL = "hybrid_sliding", "hybrid"


def heads(n_heads, n_kv, width, prefix=""):
    return {f"{prefix}num_attention_heads": n_heads, f"{prefix}num_key_value_heads": n_kv, f"{prefix}head_dim": width}


def loop(start, end, n_passes, rank):
    return {"loop_config": {"core_start": start, "core_end": end, "num_passes": n_passes, "gate_rank": rank}}


# The clips, the caps and the floor are low enough to act on some rows and not on others.
COMMON = {
    "vocab_size": N_VOCAB,
    "unpadded_vocab_size": N_VOCAB,
    "hidden_size": 64,
    "model_max_length": 512,
    "rms_norm_eps": 1e-5,
    **heads(4, 2, 32),
    **heads(2, 1, 64, "swa_"),
    "sliding_window_size": WINDOW,
    "d_rel": 16,
    "rel_extent": 70,
    "qk_l2_clip_threshold": 5.0,
    "rel_l2_clip_threshold": 4.0,
    "log_scaling_n_floor": 40,
    "log_scaling_alpha": 0.3,
    "sconv_kernel_size": 4,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "intermediate_size": 32,
    "route_scale": 2.0,
    "mlp_gate_softcap": 1.5,
    "mlp_up_softcap": 2.5,
    "final_logit_softcapping": 3.0,
}
CONFIGS = {
    "inkling2": {"model_type": "inkling2_text", "architectures": ["Inkling2ForCausalLM"]}
    | COMMON
    | {"num_hidden_layers": 3, "layer_types": [GLOBAL, LOCAL, GLOBAL], "n_layers_per_attn_res_block": 2},
    "inkling2-loop": {"model_type": "inkling2_loop_text", "architectures": ["Inkling2LoopForCausalLM"]}
    | COMMON
    | {"num_hidden_layers": 4, "layer_types": [LOCAL, LOCAL, GLOBAL, LOCAL], "n_layers_per_attn_res_block": 1}
    | loop(1, 3, 3, 32),
}
NOT_IN_LLAMA_CPP = dict.fromkeys(CONFIGS, "it is newer than the peer")
# No path leads straight through this model, so with random weights one token that goes to another expert changes all
# that follow: noise of 0.5% on the F32 weights moves the logits by 40%. With these settings it moves them by 4%.
CALM = {"num_experts_per_tok": 4, "route_scale": 0.5}
REAL_HEADS = {
    "inkling2-loop": {"hidden_size": 256, "intermediate_size": 256} | heads(3, 1, 128) | heads(3, 1, 128, "swa_") | CALM
}
TIMING = {  # Mini
    "inkling2-loop": {"hidden_size": 2304, "intermediate_size": 1152, "n_routed_experts": 16, "num_experts_per_tok": 8}
    | heads(24, 8, 128)
    | heads(24, 8, 128, "swa_")
    | {"sliding_window_size": 1024, "rel_extent": 1024, "model_max_length": 4096, "unpadded_vocab_size": 16000}
    | loop(1, 3, 3, 64)
}


def attention(w, c, at, is_local):
    d_model, n_taps, d_rel = c["hidden_size"], c["sconv_kernel_size"], c["d_rel"]
    n_heads, n_kv, d = (c[key] for key in heads(0, 0, 0, "swa_" * is_local))
    n_rows = {"wq_du": n_heads * d, "wk_dv": n_kv * d, "wv_dv": n_kv * d, "wr_du": n_heads * d_rel}
    for name, count in (n_rows | {"gate_attn": n_heads * d, "attn_sink_proj": n_heads}).items():
        w.linear(f"{at}.{name}", count, d_model)
    w.linear(f"{at}.wo_ud", d_model, n_heads * d)
    w.add(f"{at}.q_l2_clip.scale", (n_heads, d), 0.2, 1.0)
    w.add(f"{at}.rel_l2_clip.scale", (n_heads, d_rel), 0.2, 1.0)
    w.add(f"{at}.rel_logits_proj.proj", (d_rel, c["sliding_window_size" if is_local else "rel_extent"]))
    for name in (f"{at}.k_sconv", f"{at}.v_sconv"):
        if is_local:
            w.add(f"{name}.weight", (n_kv * d, 1, n_taps), 0.7)
        else:
            w.add(f"{name}.static_w", (n_taps, n_kv * d), 0.7)
            w.add(f"{name}.weight_proj", (n_kv * n_taps, d_model), d_model**-0.5)


def layer(w, c, at, is_local):
    d_model, n_experts, width = c["hidden_size"], c["n_routed_experts"], c["intermediate_size"]
    for name in ("attn_norm", "mlp_norm") if is_local else ("q_input_norm", "k_input_norm", "v_input_norm", "mlp_norm"):
        w.norm(f"{at}.{name}", d_model)
    attention(w, c, f"{at}.attn", is_local)
    w.add(f"{at}.attn_sconv.weight", (d_model, 1, c["sconv_kernel_size"]))
    w.add(f"{at}.mlp_sconv.weight", (d_model, 1, c["sconv_kernel_size"]))
    w.linear(f"{at}.mlp.gate", n_experts, d_model)
    w.add(f"{at}.mlp.gate.bias", n_experts, 0.1)
    w.add(f"{at}.mlp.experts.w13_weight", (n_experts, 2 * width, d_model), d_model**-0.5)
    w.add(f"{at}.mlp.experts.w2_weight", (n_experts, d_model, width), width**-0.5)


def messages(w, c, root, loop):
    d_model, rank, looped = c["hidden_size"], loop["gate_rank"], range(loop["core_start"], loop["core_end"])
    for name in ("queries", "kv_queries"):
        w.add(f"{root}.middle_cycle_cross_pass_{name}", (2 * len(looped), d_model), 1.0)
    for at in (f"{root}.layers.{index}.controllers.{part}" for index in looped for part in ("attn", "k", "v", "mlp")):
        w.add(f"{at}.down_weight", (rank, 2 * d_model), (2 * d_model) ** -0.5)
        w.add(f"{at}.gain_weight", (d_model, rank), 0.5 * rank**-0.5)
        w.add(f"{at}.forget_weight", (d_model, rank), 0.5 * rank**-0.5)


def weights(w, c):
    d_model, root = c["hidden_size"], "model.llm"
    for name in ("embed", "unembed"):
        w.linear(f"{root}.{name}", c["vocab_size"], d_model)
    for name in ("embed_norm", "norm"):
        w.norm(f"{root}.{name}", d_model)
    for index, kind in enumerate(c["layer_types"]):
        layer(w, c, f"{root}.layers.{index}", kind == LOCAL)
        w.add(f"{root}.attn_res.mlp_queries.{index}", d_model, 1.0)
        if index > 0:
            w.add(f"{root}.attn_res.attn_queries.{index - 1}", d_model if kind == LOCAL else (3, d_model), 1.0)
    w.add(f"{root}.attn_res.output_query", d_model, 1.0)
    if "loop_config" in c:
        messages(w, c, root, c["loop_config"])


WEIGHTS = {"inkling2_text": weights, "inkling2_loop_text": weights}
