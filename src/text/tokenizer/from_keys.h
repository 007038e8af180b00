/* from_keys.h: the pipeline of a GGUF file. */
#pragma once

#include "text/tokenizer/vocab.h"

/* The one that the file stores, or else the one that its keys imply. The caller releases *out, also after a failure. */
cria_status cria_pipeline_from_keys(const cria_metadata *metadata, cria_stored_vocab vocab, json_t **out,
                                    cria_error *err);
