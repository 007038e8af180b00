/* changes.h: what adapters do to a model's tensors. A reader of files adds changes one by one, in GGUF's terms, to the
 * adapter that is being loaded. */
#pragma once

#include "base/thread_pool.h"
#include "model/adapters/adapters.h"

/* A tied head is "output.weight" here, since an adapter changes it apart from the table of tokens. */
#define CRIA_HEAD_NAME "output.weight"
#define CRIA_TOKENS_NAME "token_embd.weight"

typedef struct {
    uint32_t adapter;
    const cria_tensor *tensor;
} cria_replacement;

/* All that the adapters do to one tensor. */
typedef struct {
    const char *name;
    uint32_t first_adapter; /* To blame. */
    CRIA_ARRAY(cria_replacement) replacements;

    bool is_table;
    cria_adapter_site site; /* Its total_rank is 0 if the tensor is only replaced. */
    CRIA_ARRAY(cria_adapter_slot) slots;
    CRIA_ARRAY(uint16_t) down_halves, up_halves;
    CRIA_ARRAY(float) vector_floats;
    const cria_tensor *down, *up, *vectors; /* Views of those three, once all adapters are in. The last may be NULL. */
} cria_change;

struct cria_adapters {
    cria_adapter_base base;
    cria_adapter_span list;
    cria_digest *digests;
    CRIA_ARRAY(cria_change) changes;
    cria_map index; /* Of the changes, by name. */
    cria_checkpoint tensors;
    CRIA_ARRAY(cria_checkpoint *) files; /* That replacements are read from. */

    uint32_t loading; /* The adapter's number. */
    uint32_t n_threads;
    cria_pool *pool; /* Made when first needed, and gone after loading. */
};

/* The matrix gains factor * up * down, for each of its slices. A table counts as a matrix with one-hot inputs. */
typedef struct {
    const char *name;
    bool is_table;
    size_t n_inputs, n_outputs, n_slices, rank;
    float factor;

    /* These come from cria_low_rank_init. */
    const cria_tensor *base;
    float *down; /* [slice][rank][input] */
    float *up;   /* [slice][output][rank] */
    /* [output]. The reader of an adapter that has them fills them in, and says so. */
    float *magnitudes, *biases; /* DoRA's length for each row of the result; what is added to `up`'s outputs. */
    bool has_magnitudes, has_biases;
} cria_low_rank;

/* Checks the first fields against the model, and allocates the rest. Deinit after a failure too. */
cria_status cria_low_rank_init(cria_low_rank *pair, const cria_adapters *adapters, cria_error *err);
void cria_low_rank_deinit(cria_low_rank *pair);
/* Spoils the pair's numbers. */
cria_status cria_add_low_rank(cria_adapters *adapters, cria_low_rank *pair, cria_error *err);
/* The tensor is borrowed. */
cria_status cria_add_replacement(cria_adapters *adapters, const char *name, const cria_tensor *tensor, cria_error *err);
/* Makes the tensors that nodes read. */
cria_status cria_changes_finish(cria_adapters *adapters, cria_error *err);

/* NULL if there is none. */
const cria_change *cria_find_change(const cria_adapters *adapters, const char *name);
const cria_tensor *cria_find_base_tensor(const cria_adapters *adapters, const char *name);
/* An empty checkpoint that stays open if its adapter replaces anything. NULL when memory runs out. */
cria_checkpoint *cria_adapters_add_file(cria_adapters *adapters);

/* dora.c: turns the pair's magnitudes into the factors by which they stretch the rows of base + factor * up * down. */
cria_status cria_divide_by_row_lengths(cria_adapters *adapters, cria_low_rank *pair, cria_error *err);

/* gguf.c and peft.c */
cria_status cria_read_gguf_adapter(cria_adapters *adapters, const char *path, cria_error *err);
cria_status cria_read_peft_adapter(cria_adapters *adapters, const char *folder, cria_error *err);
