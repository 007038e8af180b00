/* blocks.h: the parts that transformers share. Each finds its weights under the GGUF name it is given. */
#pragma once

#include "model/builder.h"

/* ---- Layers ---- */

/* W x, plus the bias if the file has one. */
cria_value cria_dense(cria_builder *b, cria_value x, const char *name);
/* x times a tensor's numbers, one by one. */
cria_value cria_scale_by(cria_builder *b, cria_value x, const char *name, const char *suffix);
/* A causal convolution of each channel, plus the bias if the file has one. */
cria_value cria_convolve(cria_builder *b, cria_value x, const char *name);
/* RMS norm. */
cria_value cria_norm(cria_builder *b, cria_value x, const char *name);
/* RMS norm of each run of d_head numbers. A NULL name means that there is no weight. */
cria_value cria_norm_heads(cria_builder *b, cria_value x, size_t d_head, const char *name);
/* Layer norm, with a weight, and a bias if the file has one. */
cria_value cria_centred_norm(cria_builder *b, cria_value x, const char *name);
/* cap * tanh(x / cap). A cap of 0 is none. */
cria_value cria_soft_cap(cria_builder *b, cria_value x, float cap);

static inline cria_value cria_scale(cria_builder *b, cria_value x, float factor) {
    return cria_affine(b->g, x, factor, 0);
}

static inline cria_value cria_part(cria_builder *b, cria_value x, size_t first, size_t width) {
    return cria_slice(b->g, x, (cria_slice_options){.first = first, .width = width});
}

/* ---- The two ends ---- */

/* Each token's row of a table. */
cria_value cria_look_up(cria_builder *b, const char *table);
/* Puts images' rows in place of their placeholders' embeddings. Those rows have token 0. If the graph is then told that
 * images_are_spans, each sees all of its image. This and the next add nothing to a model that has no tower. */
cria_value cria_see(cria_builder *b, cria_value x);
/* At the end of a layer: adds to images' rows what the tower has for that layer, if anything (Meng et al. 2024). */
cria_value cria_add_deepstack(cria_builder *b, cria_value x);
/* From `output` or, if it is absent, the tied `token_embd`. */
cria_value cria_logits(cria_builder *b, cria_value hidden);
/* Declares the last hidden state and its logits. */
void cria_language_head(cria_builder *b, cria_value hidden);
/* The same, with the logits times a factor before any soft cap. */
void cria_scaled_language_head(cria_builder *b, cria_value hidden, float factor);

/* ---- Attention ---- */

typedef struct {
    size_t n_query, n_kv;
    size_t width;  /* Of one head. */
    size_t window; /* 0 unless this layer slides. */
    cria_attention_options options;
} cria_heads;

typedef struct {
    cria_value q, k, v;
} cria_qkv;

typedef struct {
    cria_value first, second;
} cria_pair;

/* The current layer's. */
cria_heads cria_read_heads(cria_builder *b);
/* A dense layer that must yield that many heads. */
cria_value cria_project(cria_builder *b, cria_value x, const char *name, size_t n_heads, size_t d_head);
/* Two such layers of the same x, or one called `both` that has the rows of the first and then of the second. */
cria_pair cria_project_pair(cria_builder *b, cria_value x, const char *both, const char *first, size_t first_width,
                            const char *second, size_t second_width);
/* From three matrices, or from one that holds them all. */
cria_qkv cria_project_qkv(cria_builder *b, cria_value x, cria_heads heads);
/* Caches k and v, and gives softmax(scale q . k) v. */
cria_value cria_attend(cria_builder *b, cria_qkv p, cria_heads heads);

/* ---- Feed-forward ---- */

/* activation(gate) * up */
cria_value cria_gated(cria_builder *b, cria_value gate, cria_value up, cria_activation activation);
/* W_down activation(W_up x) */
cria_value cria_mlp(cria_builder *b, cria_value x, cria_activation activation);
/* W_down (activation(W_gate x) * W_up x) */
cria_value cria_gated_mlp(cria_builder *b, cria_value x, cria_activation activation);
/* The same where ffn_up holds both matrices, the gate first. */
cria_value cria_fused_gated_mlp(cria_builder *b, cria_value x, cria_activation activation);
/* gpt-oss's gate: gate * sigmoid(1.702 gate) * (up + 1), with both inputs clamped at 7. */
cria_value cria_clamped_swiglu(cria_builder *b, cria_value gate, cria_value up);
