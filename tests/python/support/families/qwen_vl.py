"""The language models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL. Their equations are Qwen2's and Qwen3's."""

import tiny_weights
from tiny_configs import WIDE, decoder
from tiny_sparse import nested

TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 128}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 96}


def qwen3(model_type, d_head=32, **settings):
    sections = [len(range(first, d_head // 2, 3)) for first in range(3)]  # Even, or llama.cpp would not turn all pairs.
    positions = {"rope_type": "default", "mrope_section": sections, "mrope_interleaved": True}
    return decoder(model_type, None, head_dim=d_head, rope_theta=5e6, rope_scaling=positions) | settings


def with_tower(model_type, kind, **settings):
    tower = TOWER | {"deepstack_visual_indexes": [0]}
    return nested(model_type, kind, qwen3(f"{model_type}_text", **settings), vision_config=tower)


CONFIGS = {
    "qwen2vl": decoder(
        "qwen2_5_vl",
        "Qwen2_5_VLForConditionalGeneration",
        rope_scaling={"type": "mrope", "mrope_section": [4, 6, 6]},
        vision_config=TOWER,
    ),
    "qwen3vl": with_tower("qwen3_vl", "Qwen3VLForConditionalGeneration"),
    "qwen3vlmoe": with_tower("qwen3_vl_moe", "Qwen3VLMoeForConditionalGeneration", **EXPERTS),
}
REAL_HEADS = {
    "qwen3vlmoe": {"text_config": qwen3("qwen3_vl_moe_text", 128, **WIDE, **EXPERTS | {"moe_intermediate_size": 512})}
}
AS_LLAMA_CPP_RUNS = {"qwen2vl": {"rms_norm_eps": 0}}


def add_qwen3(w, config):
    tiny_weights.decoder_as("qwen3", w, config["text_config"])
    w.move("model.", "model.language_model.")


def add_qwen3_with_experts(w, config):
    """Its experts' matrices are stored transposed."""
    c = config["text_config"]
    add_qwen3(w, config)
    w.tensors = {name: tensor for name, tensor in w.tensors.items() if ".mlp." not in name}
    n_experts, d_model, width = c["num_experts"], c["hidden_size"], c["moe_intermediate_size"]
    for layer in range(c["num_hidden_layers"]):
        at = f"model.language_model.layers.{layer}.mlp"
        w.linear(f"{at}.gate", n_experts, d_model)
        w.add(f"{at}.experts.gate_up_proj", (n_experts, d_model, 2 * width), d_model**-0.5)
        w.add(f"{at}.experts.down_proj", (n_experts, width, d_model), width**-0.5)


WEIGHTS = {
    "qwen2_5_vl": lambda w, c: tiny_weights.decoder_as("qwen2", w, c),
    "qwen3_vl": add_qwen3,
    "qwen3_vl_moe": add_qwen3_with_experts,
}
