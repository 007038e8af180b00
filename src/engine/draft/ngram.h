/* ngram.h: drafts by looking up the sequence's last tokens, earlier in itself and in what was generated before under
 * its cache root, and taking what most often followed. It needs no model. It shines when the reply repeats its prompt,
 * as in editing code, and otherwise grows better with use, as a model has its habits. */
#pragma once

#include "engine/draft/archive.h"
#include "engine/draft/drafter.h"

cria_status cria_ngram_drafter_create(uint32_t n_sequences, uint32_t n_archives, cria_drafter **out, cria_error *err);
/* What it has kept of earlier replies, for another drafter to read. */
cria_archives *cria_ngram_drafter_archives(cria_drafter *drafter);
