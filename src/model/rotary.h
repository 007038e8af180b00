/* rotary.h: rotary position embeddings (Su et al. 2021), and the ways of stretching them over a longer context. */
#pragma once

#include "model/blocks.h"

/* GGUF has no way to say that a pair does not turn, so files divide its frequency by this. */
#define CRIA_STILL_PAIR 1e30F

typedef struct {
    size_t d_head, n_pairs;
    cria_rope_pairing pairing;
    float magnitude;
    uint32_t lag; /* Rows turn as if they came this many positions earlier. */
    cria_rope_axes axes;
    double frequencies[CRIA_MAX_HEAD_WIDTH / 2];
    size_t long_after; /* LongRoPE: a text of more tokens has the other frequencies throughout. Otherwise 0. */
    double long_frequencies[CRIA_MAX_HEAD_WIDTH / 2];
} cria_rotary;

/* As the settings describe it, scaling included. */
cria_rotary cria_read_rotary(cria_builder *b, cria_heads heads, cria_rope_pairing pairing);
/* The same where rope.dimension_count is not the width that turns. */
cria_rotary cria_read_rotary_of_width(cria_builder *b, cria_heads heads, cria_rope_pairing pairing, size_t width);
/* For a model whose sliding layers have a base of their own and are never scaled. */
cria_rotary cria_read_local_or_global_rotary(cria_builder *b, cria_heads heads);

/* M-RoPE's, from rope.dimension_sections. Zeroed if the model is not to see, or has no such key. */
cria_rope_axes cria_read_rope_axes(cria_builder *b, bool take_turns);

cria_value cria_rotate(cria_builder *b, cria_value x, const cria_rotary *rotary);
cria_qkv cria_rotate_qk(cria_builder *b, cria_qkv p, const cria_rotary *rotary);

/* The context that the model had before its rope was stretched. */
size_t cria_original_context(cria_builder *b);
/* What YaRN multiplies queries and keys by when it stretches by `factor`. Its paper has a strength of 1. */
double cria_yarn_magnitude(double factor, double strength);
