/* parts.h: what a cria_tokenizer holds. Text passes through them in this order:
 *
 *   added tokens -> normaliser -> normalised added tokens -> splitter -> subword model -> frame */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/roles.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/subword.h"

/* In a frame, these stand for the tokens of the texts. */
enum { CRIA_FIRST_TEXT = CRIA_MAX_TOKENS, CRIA_SECOND_TEXT };

struct cria_tokenizer {
    cria_vocab vocab;
    cria_roles roles;
    cria_added added;
    cria_normalizer normalizer;
    cria_splitter splitter;
    cria_subword_model model;
    cria_token_array single_frame, pair_frame;
    cria_buffer pair_prompt; /* If not empty, it takes the place of the pair's frame. */
    cria_prefix prefix;
};
