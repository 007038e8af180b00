/* loaded.h: what a cria_model holds. Nothing in it changes after loading. */
#pragma once

#include "graph/backend.h"
#include "load/source.h"
#include "text/chat/templates.h"
#include "text/grammar/vocabulary.h"
#include "text/tokenizer/tokenizer.h"

struct cria_model {
    cria_model_info info; /* n_vocab is the tokenizer's size, and the logits' width. */
    cria_source source;
    cria_tokenizer *tokenizer;
    cria_chat_templates *chat_templates;
    cria_vocabulary *vocabulary;
    const cria_backend *backend;
    cria_device_weights *weights; /* NULL if only the vocabulary was loaded. */
};
