/* reasoning.h: counts the tokens of a model's reasoning, and says what to emit once they exceed the budget. */
#pragma once

#include "cria.h"

typedef struct {
    bool is_open;
    uint32_t n_spent, n_forced;
    uint32_t n_missing_bytes; /* Of the last character. Forcing waits for them. */
} cria_reasoning;

/* The token that must come next, or CRIA_NO_TOKEN if the model is free to choose. */
cria_token cria_reasoning_forced_token(const cria_reasoning *reasoning, const cria_reasoning_budget *budget);
/* `history` ends with the new token, which stands for `bytes`. */
void cria_reasoning_accept(cria_reasoning *reasoning, const cria_reasoning_budget *budget, cria_token_span history,
                           cria_str bytes);
