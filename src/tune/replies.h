/* replies.h: has the model answer the tuning prompts, many at a time. A reply depends on its prompt's number alone. */
#pragma once

#include "tune/corpus.h"

typedef struct {
    uint32_t n_replies; /* To the prompts numbered below this. */
    uint32_t n_threads;
    cria_progress progress;
} cria_reply_order;

/* Adds those that the corpus lacks, each as soon as it ends. */
cria_status cria_write_replies(const cria_model *model, cria_reply_order order, cria_corpus *corpus, cria_error *err);
