/* adapters.h: what back ends know of low-rank adapters (Hu et al. 2021). Each row chooses its own, with a scale for
 * each. Three operators apply them, and pass a row that chooses none through with its bits unchanged:
 *
 *     down(x, experts)     h = scale * factor * A x. Without inputs, x is the one-hot row that a table looks up
 *     up(y, h, experts)    y + B h, plus scale * (gain * y + offset) for an adapter that has those vectors
 *     blend(y, other)      y + scale * (other - y), and at scale 1 just `other`: for a tensor that is replaced whole
 *
 * `experts` is the product's own choice, if it has one; h and y then have a part for each choice. All the adapters of
 * one matrix share a `down` and an `up`, whose weights hold their A and their B one after another. */
#pragma once

#include "cria.h"
#include "graph/any_device.h"

enum {
    CRIA_ADAPTER_RANK_STEP = 4, /* Zeros fill ranks up to a multiple of this, */
    CRIA_ADAPTER_BLOCK = 16,    /* and the numbers of inputs and outputs to a multiple of this. */
};

typedef struct {
    uint32_t adapter;
    float scale; /* Never 0. */
} cria_adapter_use;

/* A row's adapters, by rising number, which is the order in which they apply. */
typedef struct {
    uint32_t len;
    cria_adapter_use uses[CRIA_MAX_ACTIVE_ADAPTERS];
} cria_adapter_mix;

/* What one adapter has for one matrix. */
typedef struct {
    uint32_t first, rank; /* Its numbers within a part of h. The rank is 0 if it leaves the matrix alone. */
    float factor;
    uint32_t vectors; /* If not 0, rows vectors - 1 and vectors of the `up` node's bias are its gain and its offset. */
} cria_adapter_slot;

typedef struct {
    const cria_adapter_slot *slots; /* By adapter. Those from n_slots on leave the matrix alone. */
    uint32_t n_slots, total_rank;
    uint32_t n_inputs, n_outputs, n_slices;
    uint32_t index; /* The cria_row_index of a table. */
} cria_adapter_site;

CRIA_ANY_DEVICE static inline float cria_adapter_scale(const cria_adapter_mix *mix, uint32_t adapter) {
    for (uint32_t i = 0; i < mix->len; i++)
        if (mix->uses[i].adapter == adapter) return mix->uses[i].scale;
    return 0;
}

CRIA_ANY_DEVICE static inline size_t cria_adapter_padded(size_t len) {
    return (len + CRIA_ADAPTER_BLOCK - 1) / CRIA_ADAPTER_BLOCK * CRIA_ADAPTER_BLOCK;
}

/* Where a slice's A or B begins, given the site's number of inputs or of outputs. A is [rank][input], and B is
 * [block of outputs][rank][output], so that a kernel reads either as one stream. */
CRIA_ANY_DEVICE static inline size_t cria_adapter_offset(const cria_adapter_site *site, cria_adapter_slot slot,
                                                         size_t slice, size_t len) {
    return ((size_t)slot.first * site->n_slices + slice * slot.rank) * cria_adapter_padded(len);
}

/* Within a slice's B. */
CRIA_ANY_DEVICE static inline size_t cria_adapter_up_index(size_t rank, size_t output, size_t k) {
    return (output / CRIA_ADAPTER_BLOCK * rank + k) * CRIA_ADAPTER_BLOCK + output % CRIA_ADAPTER_BLOCK;
}
