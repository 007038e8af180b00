/* offer.h: a model that the server may load, and where such models come from. The server knows nothing of flags, so
 * the command line supplies all this. */
#pragma once

#include "hub/catalog.h"
#include "server/settings.h"

/* It outlasts the server, and does not change once requests come. */
typedef struct {
    const char *name;
    cria_str_span aliases, adapters; /* Other names that find it. Each ends in a NUL. */
    cria_str_span tags;
    const char *file;                /* Without its folders. NULL if the model comes from the hub. */
    const cria_listed_model *listed; /* Examined. A single model has it from its first load on. */
    uint32_t sleep_s;                /* It is unloaded when it has been idle for this long. 0: never. */
    bool loads_at_start;
    bool is_pinned; /* It could not be loaded again. */
    model_settings settings;
} model_offer;

typedef CRIA_ARRAY(model_offer *) offer_list;

/* A loaded one. All of it is borrowed. */
typedef struct {
    const char *name;
    const cria_model *model;
    cria_engine *engine;
    cria_sampling sampling; /* What a request gets unless it says otherwise. */
    const model_settings *settings;
    json_t *props; /* See props.h. */
} served_model;

/* One thread at a time calls `list`, and one the others. */
typedef struct {
    void *context;
    /* Gives the same pointer as before for a model that has not changed. A thorough look also reads settings again. */
    cria_status (*list)(void *context, bool is_thorough, offer_list *out, cria_error *err);
    /* Optional: sizes the model to the budget, and says what it will take. The GPUs' part of the budget is zero until
     * this sets it, since merely asking a GPU takes some of its memory. */
    cria_status (*measure)(void *context, model_offer *offer, footprint *budget, footprint *out, cria_error *err);
    cria_status (*load)(model_offer *offer, served_model *out, cria_error *err);
    void (*unload)(model_offer *offer); /* Also after a failed load. */
} model_source;
