/* roles.h: which tokens have a special meaning. Zeroed means empty; deinit also follows a failed init. */
#pragma once

#include "text/tokenizer/vocab.h"

enum { CRIA_N_SPECIALS = CRIA_SPECIAL_FIM_SEPARATOR + 1 };

typedef struct {
    cria_token specials[CRIA_N_SPECIALS];
    cria_token_array end_tokens, suppressed; /* In rising order. */
    uint8_t *sets;                           /* For each token, a bit for each of those lists. */
} cria_roles;

cria_status cria_roles_init(cria_roles *roles, const cria_metadata *metadata, const json_t *pipeline,
                            const cria_vocab *vocab, cria_error *err);
void cria_roles_deinit(cria_roles *roles);
bool cria_roles_end_generation(const cria_roles *roles, cria_token token);

const char *cria_special_key(cria_special role);
/* An absent key leaves *out as it is. An id outside the vocabulary gives CRIA_NO_TOKEN. */
cria_status cria_special_read(const cria_metadata *metadata, cria_special role, size_t n_vocab, cria_token *out,
                              cria_error *err);
/* Whether this spelling ends a turn in some family of models, and is text in none. */
bool cria_spells_end_of_turn(cria_str spelling);
