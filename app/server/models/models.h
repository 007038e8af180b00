/* models.h: the models that a server offers, of which some are loaded. A thread of the set's own loads and unloads.
 *
 * A model that is in use is never unloaded. Those that want one which is not loaded get it in the order of their
 * coming: idle models make room, the least recently used first, and if those are too few, busy ones take no new users.
 * Threads: any, but for create and destroy. */
#pragma once

#include "server/models/offer.h"

typedef struct model_set model_set;

/* Lists the models, and begins to load those that ask for it. */
cria_status models_create(model_source source, model_rules rules, model_set **out, cria_error *err);
/* Once none is in use. Waits for a load that is under way. Accepts NULL. */
void models_destroy(model_set *set);

/* ---- Using one ---- */

typedef struct {
    cria_str name; /* May be empty if there is only one model. */
    bool has_keep_alive;
    double keep_alive_s; /* Replaces the offer's sleep_s while the model stays loaded. Negative: for ever. */
    bool never_loads;    /* Refuse a model that is neither loaded, loading nor sleeping. */
    bool is_glance;      /* It does not count as a use. */
} model_wish;

/* Asked now and then during a wait, which any failure ends. */
typedef struct {
    cria_status (*check)(void *context, cria_error *err);
    void *context;
} model_patience;

/* CRIA_ERR_NOT_FOUND for a name that is not served. A load that fails gives CRIA_ERR_NO_MEMORY or CRIA_ERR_IO. */
cria_status models_acquire(model_set *set, model_wish wish, model_patience patience, const served_model **out,
                           cria_error *err);
/* Accepts NULL. `was_glance` is as in the wish. */
void models_release(model_set *set, const served_model *served, bool was_glance);

/* Since it was last loaded. */
cria_engine_stats stats_of(const served_model *served);
/* The id of the adapter that the name picks, or SIZE_MAX. The model's own name and its aliases pick none. */
size_t models_adapter_picked(const served_model *served, cria_str name);

/* These return at once. A model that is in use is unloaded as soon as it is idle. */
cria_status models_load(model_set *set, cria_str name, cria_error *err);
cria_status models_unload(model_set *set, cria_str name, cria_error *err);

/* ---- Looking at them, which loads none ---- */

/* A sleeping model was unloaded for being idle. */
typedef enum { MODEL_UNLOADED, MODEL_LOADING, MODEL_LOADED, MODEL_SLEEPING } model_state;

/* llama.cpp's word for it. */
const char *model_state_name(model_state state);

/* All zero until a model has been loaded. */
typedef struct {
    uint32_t n_ctx, n_ctx_train, n_vocab, d_model;
    uint64_t n_parameters, weight_bytes;
    char quant[32];
    bool generates;
} model_figures;

typedef struct {
    const model_offer *offer;
    model_state state;
    bool has_failed;    /* In its latest load. */
    uint64_t n_loads;   /* That have ended, well or not. */
    footprint size;     /* While it is loaded: the most that it takes. */
    int64_t expires_at; /* While it is loaded, in Unix time. 0: never. */
    model_figures figures;
} model_status;

typedef CRIA_ARRAY(model_status) model_list;

/* Looks for models that have come, gone or changed. Unless it is to be thorough, a recent look will do. */
cria_status models_refresh(model_set *set, bool is_thorough, cria_error *err);
/* Sorted by name. The caller frees out->data, also after a failure. */
cria_status models_list(model_set *set, model_list *out, cria_error *err);
cria_status models_find(model_set *set, cria_str name, model_status *out, cria_error *err);
/* A copy of what /props said when the model was last loaded. NULL if it never was, or if memory runs out. */
json_t *models_copy_props(model_set *set, const model_offer *offer);
/* Over all the model's loads, or with NULL over all models'. */
cria_engine_stats models_read_stats(model_set *set, const model_offer *offer);
/* The sequences that the loaded models can run at once. */
size_t models_count_places(model_set *set);
