import tiny_weights
from tiny_configs import WIDE, WINDOW, decoder, rope, sizes
from tiny_sparse import nested

# The global layers are counted from the last one.
TEXT = decoder(
    "muse_glimmer_text",
    None,
    num_hidden_layers=3,
    head_dim=64,
    sliding_window=WINDOW,
    qk_scale_factor=1.7,
    output_multiplier=0.6,
    final_logit_softcapping=2.0,
    post_norm_eps=0.05,
    **rope("default", 5e5),
)
TOWER = {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
PROJECTOR = {"out_hidden_size": 64, "projector_hidden_size": 16}
PUBLISHED = TEXT | {"post_norm_eps": 1e-8}
LONG = {"vocab_size": 16384, "max_position_embeddings": 4096, "sliding_window": 2048}

CONFIGS = {
    "muse-glimmer": nested(
        "muse_glimmer", "MuseGlimmerForConditionalGeneration", TEXT, vision_config=TOWER, **PROJECTOR
    )
}
REAL_HEADS = {"muse-glimmer": {"text_config": PUBLISHED | WIDE | {"head_dim": 128}}}
TIMING = {
    "muse-glimmer": {"text_config": PUBLISHED | LONG | sizes(2, 3328, 9984, 32, 2, 128)}
}  # The 30B, half as wide.
AS_LLAMA_CPP_RUNS = AS_ITS_CONVERTER_WRITES = {"muse-glimmer": {"text_config": PUBLISHED}}


def add_weights(w, config):
    c = config["text_config"]
    tiny_weights.decoder_as("llama", w, c)
    tiny_weights.norms_on_both_sides(w, c)
    for layer in range(c["num_hidden_layers"]):
        w.linear(
            f"model.layers.{layer}.self_attn.gate_proj", c["num_attention_heads"] * c["head_dim"], c["hidden_size"]
        )
    for name, tensor in w.tensors.items():
        tensor -= name.endswith("layernorm.weight")
    w.move("model.", "model.language_model.")


WEIGHTS = {"muse_glimmer": add_weights}
