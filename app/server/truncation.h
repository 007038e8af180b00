/* truncation.h: cutting the texts of an embedding or a ranking short, which happens only when the request asks for it.
 * The tokens that the tokenizer puts around a text stay, since pooling reads them. */
#pragma once

#include "server/prompts.h"

typedef struct {
    uint32_t max_tokens, max_document_tokens; /* CRIA_UNLIMITED if nothing is to be cut. */
    bool keeps_end;
} truncation;

/* Reads the fields of TEI, Jina, Cohere, Voyage and vLLM. */
truncation read_truncation(exchange *x);

/* `frame` is what an empty text is tokenised to. */
void truncate_text(truncation t, cria_token_span frame, cria_token_array *tokens);
/* `frame` is the pair of two empty texts, and `with_query` that of the query and an empty document. The longer text
 * gives way first. Returns how many tokens the query has lost. */
size_t truncate_pair(truncation t, cria_token_span frame, cria_token_span with_query, cria_token_array *tokens);
