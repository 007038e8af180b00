"""GLM-4, and GLM-OCR, whose rope has sections."""

from tiny_configs import WIDE, decoder, rope, sizes
from tiny_sparse import add_attention, add_model, nested
from tiny_weights import norms

TOWER = {"depth": 0, "hidden_size": 16, "num_heads": 1, "out_hidden_size": 16, "intermediate_size": 16}
SECTIONS = rope("default", partial_rotary_factor=0.75, mrope_section=[4, 4, 4])

CONFIGS = {
    "glm4": decoder("glm4", "Glm4ForCausalLM", head_dim=32, attention_bias=True, rope_theta=1e4),
    "glm-ocr": nested(
        "glm_ocr",
        "GlmOcrForConditionalGeneration",
        decoder("glm_ocr_text", None, head_dim=32, num_nextn_predict_layers=1, **SECTIONS),
        vision_config=TOWER,
    ),
}
REAL_HEADS = {"glm4": WIDE | {"head_dim": 128}}
TIMING = {"glm4": sizes(2, 4096, 13696, 32, 2, 128)}  # 9B


def add_layer(w, c, at, _):
    norms(w, at, "post_self_attn_layernorm", "post_mlp_layernorm")
    add_attention(w, c, f"{at}.self_attn", bias=c.get("attention_bias", False))
    w.linear(f"{at}.mlp.gate_up_proj", 2 * c["intermediate_size"], c["hidden_size"])
    w.linear(f"{at}.mlp.down_proj", c["hidden_size"], c["intermediate_size"])


WEIGHTS = {
    "glm4": lambda w, c: add_model(w, c, add_layer),
    "glm_ocr": lambda w, c: add_model(w, c["text_config"], add_layer, "model.language_model"),
}
