/* drafting.h: what an engine's options ask of drafting. */
#pragma once

#include "cria.h"

enum { CRIA_MAX_DRAFT = 64 };

typedef struct {
    uint32_t min_len, max_len; /* The second is 0 if nothing drafts. */
    bool is_fixed;             /* Every draft has that one length. */
    bool uses_ngrams, uses_model;
    const char *model_type; /* Such as "draft-eagle3". NULL: whatever the drafter's file is. */
} cria_drafting;

cria_status cria_drafting_read(const cria_model_info *target, const cria_engine_options *options, cria_drafting *out,
                               cria_error *err);
