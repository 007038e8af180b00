/* builder.h: how an architecture reads a checkpoint's settings and weights while it describes its graph.
 *
 * Between calls of cria_next_layer, a weight's name means the current layer's, and a setting that is an array gives
 * that layer's entry. Errors go to the graph, which keeps the first. After one, every function here still returns
 * something harmless, so the equations hold no checks. */
#pragma once

#include "base/name.h"
#include "format/checkpoint.h"
#include "graph/graph.h"
#include "model/architecture.h"

#define CRIA_NO_LAYER SIZE_MAX

/* The layers from start up to end run n_passes times, with the same weights but a cache for each pass. */
typedef struct {
    size_t start, end, n_passes;
} cria_loop;

struct cria_builder {
    cria_graph *g;
    cria_graph *pooled;       /* NULL unless something follows pooling (pooled.h). */
    struct cria_tower *tower; /* NULL unless it is one that is being described (tower_blocks.h). */
    const cria_checkpoint *checkpoint;
    const cria_architecture *architecture;
    size_t n_vocab, d_model;
    size_t n_streams;     /* The residual stream is this many times d_model wide. */
    size_t n_image_parts; /* What a tower gives for each row: its embedding, and any for deepstack. 0: there is none. */
    const char *block_name; /* What a layer's weights are under, before its number. */
    size_t n_layers;
    cria_loop loop;
    size_t n_blocks; /* The layers, and after them any blocks that only a drafter runs. */
    size_t layer;    /* CRIA_NO_LAYER before and after the loop over layers. */
    size_t pass;     /* Within the loop, how many times this layer has run before. */
    cria_map used;   /* The names of the tensors that have been asked for. */
};

/* Reads the sizes and creates the graph. Deinit is needed also after a failure. */
cria_status cria_builder_init(cria_builder *b, const cria_checkpoint *checkpoint, cria_error *err);
/* The same for a drafter's file, whose architecture is not on the list and whose blocks are all layers. */
cria_status cria_builder_init_as(cria_builder *b, const cria_architecture *architecture,
                                 const cria_checkpoint *checkpoint, cria_error *err);
void cria_builder_deinit(cria_builder *b);
/* The first mistake so far. */
cria_status cria_builder_status(const cria_builder *b, cria_error *err);
/* Refuses a tensor that nothing asked for, and otherwise hands over the finished graph. */
cria_status cria_builder_finish(cria_builder *b, cria_graph **out, cria_error *err);

/* The one loop over layers: `while (cria_next_layer(b, x)) x = ...;` where x is the residual stream. */
bool cria_next_layer(cria_builder *b, cria_value x);

/* How many times that is true. Placement and drafters count a layer once for each pass. */
static inline size_t cria_depth(const cria_builder *b) {
    return b->n_layers + (b->loop.n_passes - 1) * (b->loop.end - b->loop.start);
}

/* ---- Settings. A key is GGUF's, without the architecture's name. If it is absent, the architecture's default applies,
 * and then the fallback; where there is no fallback, that is an error. A few keys count only in an architecture that
 * has a default for them (builder.c). ---- */

size_t cria_count(cria_builder *b, const char *key);
/* A count can be 0 only if its fallback is. */
size_t cria_count_or(cria_builder *b, const char *key, size_t fallback);
float cria_real(cria_builder *b, const char *key);
float cria_real_or(cria_builder *b, const char *key, float fallback);
bool cria_flag_or(cria_builder *b, const char *key, bool fallback);
cria_str cria_word_or(cria_builder *b, const char *key, const char *fallback);
/* For what the others cannot read, such as a negative number. NULL if absent. */
const cria_meta_entry *cria_setting(const cria_builder *b, const char *key);
bool cria_is_per_layer(const cria_builder *b, const char *key);
/* True if the key is absent and the file does not come from cria, which leaves out only what a model does not have. */
bool cria_may_be_lost(const cria_builder *b, const char *key);

/* ---- Weights, such as ("attn_q", ".bias") ---- */

bool cria_has_weight(const cria_builder *b, const char *name, const char *suffix);
const cria_tensor *cria_weight(cria_builder *b, const char *name, const char *suffix);
/* NULL if absent. Asking also marks a tensor as expected, though nothing may use it. */
const cria_tensor *cria_optional_weight(cria_builder *b, const char *name, const char *suffix);
/* The same for a tensor of the whole model, from inside a layer. */
const cria_tensor *cria_optional_shared_weight(cria_builder *b, const char *name);

/* For a small tensor whose values shape the graph. Each engine builds its own graph, so a tensor that any of them may
 * read is kept, which lets it outlast a change of the file. Accepts NULL. */
void cria_keep_vector(cria_builder *b, const cria_tensor *tensor);
/* Its first row. */
void cria_read_vector(cria_builder *b, const cria_tensor *tensor, float *out);
