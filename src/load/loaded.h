/* loaded.h: what a cria_model holds. Nothing in it changes after loading. */
#pragma once

#include "backend/stages/placement.h"
#include "load/source.h"
#include "load/vision/vision.h"
#include "model/adapters/adapters.h"
#include "text/chat/templates.h"
#include "text/grammar/vocabulary.h"
#include "text/tokenizer/tokenizer.h"

struct cria_model {
    cria_model_info info; /* n_vocab is the tokenizer's size, and the logits' width. */
    cria_source source;
    uint64_t fingerprint;    /* Of the source. It is taken before the weights, so it is of the same file as they are. */
    cria_adapters *adapters; /* NULL if there are none. */
    cria_tokenizer *tokenizer;
    cria_chat_templates *chat_templates;
    cria_vocabulary *vocabulary;
    cria_vision *vision; /* NULL if it cannot see. */
    cria_placement placement;
    bool has_ranks;               /* They work for this model until it is destroyed. */
    const cria_backend *backend;  /* That of its one device, or the one that drives several. */
    cria_device_weights *weights; /* NULL if only the vocabulary was loaded. */
    cria_graph *pooled_graph;     /* What follows pooling, if anything does. It is small, and stays on the CPU. */
    cria_device_weights *pooled_weights;
};
