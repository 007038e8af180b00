import tiny_weights
from tiny_configs import WIDE, WINDOW, decoder, sizes

CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
HEADS = {"head_dim": 64, "query_pre_attn_scalar": 24, "sliding_window": WINDOW}
REAL = {"head_dim": 256, "query_pre_attn_scalar": 256}

CONFIGS = {"gemma2": decoder("gemma2", "Gemma2ForCausalLM", tie_word_embeddings=True, **HEADS, **CAPS)}
REAL_HEADS = {"gemma2": WIDE | REAL}
TIMING = {"gemma2": sizes(4, 2304, 9216, 8, 4, 256, sliding_window=4096, attn_logit_softcapping=50.0) | REAL}  # 2B
AS_LLAMA_CPP_RUNS = AS_ITS_CONVERTER_WRITES = {"gemma2": {"query_pre_attn_scalar": 64}}


def add_weights(w, c):
    tiny_weights.decoder_as("llama", w, c)
    tiny_weights.norms_on_both_sides(w, c)


WEIGHTS = {"gemma2": add_weights}
