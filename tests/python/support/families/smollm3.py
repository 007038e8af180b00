from tiny_configs import WIDE, WINDOW, decoder, sizes

AS_PUBLISHED = {"no_rope_layers": None, "use_sliding_window": False}
OWN_PATTERN = {"no_rope_layers": [1, 0, 1, 1], "use_sliding_window": True, "sliding_window": WINDOW}

CONFIGS = {
    "smollm3": decoder("smollm3", "SmolLM3ForCausalLM", num_hidden_layers=4, tie_word_embeddings=True, rope_theta=5e6)
    | OWN_PATTERN
}
AS_LLAMA_CPP_RUNS = AS_ITS_CONVERTER_WRITES = {"smollm3": AS_PUBLISHED}
REAL_HEADS = {"smollm3": WIDE | AS_PUBLISHED}
TIMING = {"smollm3": sizes(4, 2048, 11008, 16, 4, 128) | AS_PUBLISHED}  # 3B
