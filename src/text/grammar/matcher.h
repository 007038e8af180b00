/* matcher.h: follows one sequence's output through a grammar and says which tokens may come next.
 * Ownership: a matcher keeps its grammar alive. Threads: one at a time per matcher.
 * Failure: the work of each call is bounded, with CRIA_ERR_LIMIT past that. A failed call changes nothing. */
#pragma once

#include "cria.h"

typedef struct cria_matcher cria_matcher;

cria_status cria_matcher_create(const cria_grammar *grammar, cria_matcher **out, cria_error *err);
void cria_matcher_destroy(cria_matcher *matcher);

/* Bit t % 64 of word t / 64 is set if token t is allowed; tokens that end generation are, where the grammar may end.
 * *mask is NULL when all are allowed, as before a lazy grammar's trigger. It is valid until the matcher next changes.
 */
cria_status cria_matcher_mask(cria_matcher *matcher, const uint64_t **mask, cria_error *err);
/* CRIA_ERR_INVALID, with the matcher unchanged, if the token is not allowed. */
cria_status cria_matcher_accept(cria_matcher *matcher, cria_token token, cria_error *err);
/* Takes back the last n_tokens accepted, at most CRIA_MATCHER_MAX_ROLLBACK, as drafts need. */
void cria_matcher_rollback(cria_matcher *matcher, size_t n_tokens);

enum { CRIA_MATCHER_MAX_ROLLBACK = 64 };
