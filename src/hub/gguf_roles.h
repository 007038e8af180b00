/* gguf_roles.h: which of a repository's GGUF files are models, and which only serve one. Names alone cannot tell:
 * NAME-Q8_0-MTP.gguf is a drafter in one repository, and a whole model with its drafter in another. */
#pragma once

#include "base/json.h"

typedef enum {
    CRIA_GGUF_OTHER, /* A projector, an importance matrix, a later part, or no GGUF file. */
    CRIA_GGUF_DRAFTER,
    CRIA_GGUF_MODEL,
} cria_gguf_role;

typedef struct {
    json_t *files; /* A revision's, borrowed. */
    double most_weights;
} cria_gguf_roles;

cria_gguf_roles cria_gguf_roles_of(json_t *files);
cria_gguf_role cria_gguf_role_of(cria_gguf_roles roles, const char *name);
/* The last word of a GGUF file's name, before any number of a part: Q4_K_M, as a rule. */
cria_str cria_gguf_label_of(const char *name);
/* How many of its words name a kind of drafter. */
size_t cria_count_drafter_words(const char *name);
