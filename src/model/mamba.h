/* mamba.h: the Mamba-2 block (Dao and Gu 2024), which hybrid models use in place of attention in most layers. Each head
 * keeps a matrix of fixed size, so it needs no cache and a token costs the same at any position. */
#pragma once

#include "model/blocks.h"
#include "model/import/importer.h"

static inline bool cria_is_mamba_layer(const cria_builder *b) {
    return cria_has_weight(b, "ssm_in", ".weight");
}

cria_value cria_mamba2(cria_builder *b, cria_value input);

typedef struct {
    size_t n_heads, d_state, n_taps;
    size_t d_inner; /* Of all heads together. */
} cria_mamba_sizes;

/* These sizes, the other settings, and the weights that tables find as layers.N.mamba.* */
void cria_import_mamba2(cria_importer *im, cria_mamba_sizes sizes);
/* A = -exp(A_log), which delta nets store as Mamba does. */
const cria_tensor *cria_decay_rates(cria_importer *im, const cria_tensor *logarithms);
