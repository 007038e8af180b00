/* vocabulary.h: a model's tokens, arranged so that a grammar can test them all at once.
 * Creating one costs nothing: the tries are built when the first grammar needs them.
 * Ownership: the tokenizer must outlive it. Threads: any number may share one. */
#pragma once

#include "text/tokenizer/tokenizer.h"

typedef struct cria_vocabulary cria_vocabulary;

cria_status cria_vocabulary_create(const cria_tokenizer *tokenizer, cria_vocabulary **out, cria_error *err);
/* Accepts NULL. */
void cria_vocabulary_destroy(cria_vocabulary *vocabulary);
