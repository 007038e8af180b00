/* drafting.h: what an engine's options ask of drafting. */
#pragma once

#include "cria.h"

enum { CRIA_MAX_DRAFT = 64 };
/* The tokens that n-gram drafting keeps of what one cache root has had generated, and their size with their index. */
enum { CRIA_ARCHIVE_LEN = 1 << 18, CRIA_ARCHIVE_BYTES = 5 << 20 };

typedef struct {
    uint32_t min_len, max_len; /* The second is 0 if nothing drafts. */
    bool is_fixed;             /* Every draft has that one length. */
    bool uses_ngrams, uses_model;
    bool is_open;           /* No type or drafter was named, so a default drafter may be added. */
    const char *path;       /* Of the drafter. NULL: the target's own MTP head. */
    const char *model_type; /* Such as "draft-eagle3". NULL: whatever the drafter's file is. */
} cria_drafting;

cria_status cria_drafting_read(const cria_model_info *target, const cria_engine_options *options, cria_drafting *out,
                               cria_error *err);
/* The same with a drafter, as if it had been named. A NULL path stands for the target's own MTP head. */
cria_drafting cria_drafting_with(cria_drafting open, const char *path);
