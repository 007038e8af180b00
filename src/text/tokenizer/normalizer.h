/* normalizer.h: the steps that rewrite text before it is split. Zeroed means none; deinit also follows a failed init.
 */
#pragma once

#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/pipeline.h"

typedef struct {
    CRIA_ARRAY(struct cria_normalizer_step) steps;
    cria_charsmap charsmap;
    cria_arena arena;
} cria_normalizer;

cria_status cria_normalizer_init(cria_normalizer *normalizer, const json_t *steps, const cria_metadata *metadata,
                                 cria_error *err);
void cria_normalizer_deinit(cria_normalizer *normalizer);

/* Zeroed before its first use. */
typedef struct {
    cria_buffer texts[2];
    cria_search search;
} cria_normalizer_scratch;

void cria_normalizer_scratch_deinit(cria_normalizer_scratch *scratch);

/* Replaces *text, which is valid UTF-8, with a view that lasts until the scratch is used again. */
cria_status cria_normalize(const cria_normalizer *normalizer, cria_normalizer_scratch *scratch, cria_edges edges,
                           cria_str *text, cria_error *err);
