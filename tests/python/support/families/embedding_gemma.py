"""EmbeddingGemma 1 and 2, which are Gemma 3 and Gemma 4 as encoders."""

from tiny_configs import FULL, SLIDING, WIDE, WINDOW, decoder, sizes
from tiny_sparse import nested
from tiny_weights import gemma4_attention, norms, norms_on_both_sides

HEADS_OF_256 = {"head_dim": 256, "query_pre_attn_scalar": 256}
SECOND = decoder(
    "embedding_gemma2_text",
    None,
    num_hidden_layers=3,
    layer_types=[SLIDING, SLIDING, FULL],
    head_dim=32,
    global_head_dim=64,
    num_global_key_value_heads=1,
    sliding_window=WINDOW,
    hidden_size_per_layer_input=32,
    embedding_dim=160,
    max_position_embeddings=256,
)
WIDE_HEADS = {"head_dim": 256, "global_head_dim": 512, "hidden_size_per_layer_input": 256}

CONFIGS = {
    "gemma-embedding": decoder(
        "gemma3_text",
        "Gemma3TextModel",
        num_hidden_layers=6,
        head_dim=64,
        query_pre_attn_scalar=64,
        sliding_window=WINDOW,
        use_bidirectional_attention=True,
        tie_word_embeddings=True,
        max_position_embeddings=256,
    ),
    "gemma-embedding2": nested("embedding_gemma2", "EmbeddingGemma2Model", SECOND),
}
EMBEDDERS = ENCODERS = dict.fromkeys(CONFIGS, "mean")
REAL_HEADS = {"gemma-embedding": WIDE | HEADS_OF_256, "gemma-embedding2": {"text_config": SECOND | WIDE | WIDE_HEADS}}
TIMING = {"gemma-embedding": sizes(24, 768, 1152, 3, 1, 256, sliding_window=512) | HEADS_OF_256}
NOT_IN_LLAMA_CPP = {"gemma-embedding2": "it is newer than the commit that the tests use"}


def add_second(w, config):
    c = w.config = config["text_config"]
    d_model, d_embedding, n_layers = c["hidden_size"], c["hidden_size_per_layer_input"], c["num_hidden_layers"]
    w.linear("model.embed_tokens", c["vocab_size"], d_model)
    w.linear("model.ple.per_layer_model_projection", n_layers * d_embedding, d_model)
    w.norm("model.ple.per_layer_projection_norm", d_embedding)
    for layer in range(n_layers):
        at = f"model.layers.{layer}"
        norms(w, at, "input_layernorm", "post_attention_layernorm", "ple_block.post_per_layer_input_norm")
        gemma4_attention(w, c, f"{at}.self_attn", layer, shares_cache=False)
        w.mlp(f"{at}.mlp", c["intermediate_size"])
        w.linear(f"{at}.ple_block.per_layer_input_gate", d_embedding, d_model)
        w.linear(f"{at}.ple_block.per_layer_projection", d_model, d_embedding)
        w.add(f"{at}.layer_scalar", 1, 0.1, 0.7)
    norms_on_both_sides(w, c)
    norms(w, "model", "norm")
    w.linear("model.embedding_projection", c["embedding_dim"], d_model)
    w.move("model.", "language_model.")


WEIGHTS = {"embedding_gemma2": add_second}
