/* ngram.h: drafts by looking up the sequence's last tokens earlier in itself, and copying what followed. It needs no
 * model, and shines when the reply repeats its prompt, as in editing code or quoting a document. */
#pragma once

#include "engine/draft/drafter.h"

cria_status cria_ngram_drafter_create(uint32_t n_sequences, cria_drafter **out, cria_error *err);
