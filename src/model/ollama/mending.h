/* mending.h: changing the keys and the tensors of a file that has been opened. A key of the wrong type counts as absent
 * here, and is refused by whoever needs it.
 * Failure: the first is kept in the metadata's flag, so it is checked once. */
#pragma once

#include "format/checkpoint.h"

typedef struct {
    cria_checkpoint *file;
    cria_metadata *keys;
    const char *architecture; /* llama.cpp's name. */
} cria_mending;

typedef struct {
    const char *theirs, *ours;
} cria_renaming;

/* Lasts as long as the file. Empty after a failure. */
#define cria_mend_printf(m, ...) cria_mend_or_empty(m, cria_arena_printf(&(m)->file->arena, __VA_ARGS__))

static inline const char *cria_mend_or_empty(cria_mending *m, const char *text) {
    m->keys->failed |= !text;
    return text ? text : "";
}

/* The key of one of the architecture's settings. */
static inline const char *cria_mend_setting(cria_mending *m, const char *name) {
    return cria_mend_printf(m, "%s.%s", m->architecture, name);
}

/* Leaves out the towers for pictures and sound, and what is left under `mtp.`. A name of theirs that begins with a dot
 * is an ending, and one that has no name of ours is left out. The list may be NULL, and ends with a zeroed entry. */
cria_status cria_mend_tensors(cria_mending *m, const cria_renaming *names, cria_error *err);
/* Makes each layer's ffn_up the rows of its ffn_gate and then its own, where they can be one matrix. */
void cria_mend_gate_into_up(cria_mending *m);
/* Adds the attn_k_b and attn_v_b that each attn_kv_b holds. */
void cria_mend_split_latent(cria_mending *m, size_t n_heads, size_t d_value);
/* Adds Qwen3.5's MTP head as a block after the layers, if the file has it much as the model's folder does. */
void cria_mend_qwen35_mtp(cria_mending *m);
