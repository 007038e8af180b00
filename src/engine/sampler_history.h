/* sampler_history.h: the samplers that look back: repeat, frequency and presence penalties, and DRY. They keep nothing
 * from one token to the next, so a drafted row or a rollback needs no care. Each takes time linear in its window. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* Gathers a number for each of a few tokens. */
typedef struct {
    uint32_t *by_token; /* One for each token of the vocabulary; zero between uses. */
    cria_bias *out;     /* Room for an entry for each different token of the window. */
} cria_tally;

/* What the frequency and presence penalties add to each token of the window. */
cria_bias_span cria_repeat_penalties(const cria_sampling *settings, cria_token_span window, cria_tally tally);

/* What DRY adds to each token that would prolong a repetition. `matches` has room for the window. */
cria_bias_span cria_dry_penalties(const cria_sampling *settings, const cria_tokenizer *tokenizer,
                                  cria_token_span window, uint32_t *matches, cria_tally tally);
