/* trigger.h: finds where a lazy grammar starts. Threads: a set never changes, so any number may share one. */
#pragma once

#include "cria.h"

enum { CRIA_MAX_TRIGGERS = 64 };

typedef struct cria_triggers cria_triggers;

cria_status cria_triggers_create(cria_trigger_span list, size_t n_vocab, cria_triggers **out, cria_error *err);
/* Accepts NULL. */
void cria_triggers_destroy(cria_triggers *triggers);

typedef struct {
    size_t start;  /* The offset in the output at which the grammar starts, or SIZE_MAX if no trigger has fired. */
    size_t resume; /* No later match can begin before this offset. */
} cria_trigger_search;

/* Looks at the output so far, whose last token begins at `token_offset`. `resume` carries over from call to call. */
cria_status cria_triggers_find(const cria_triggers *triggers, cria_str output, cria_token token, size_t token_offset,
                               cria_trigger_search *search, cria_error *err);
