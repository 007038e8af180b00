/* catalog.h: the models on this machine, by name: those of the hub's cache and of Ollama's store. Nothing here uses
 * the network or changes a model's files.
 * Ownership: a zeroed catalog is empty, and deinit releases all that its models point to, also after a failure.
 * Threads:   any number of readers, or one writer. Separate catalogs are independent. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/json.h"

#include <time.h>

typedef enum { CRIA_FROM_PATH, CRIA_FROM_HUB, CRIA_FROM_OLLAMA } cria_model_origin;

/* What a model's settings and headers say. Texts are empty and the rest is zero until it has been examined. */
typedef struct {
    const char *architecture;
    const char *type; /* Such as "Q4_K_M". */
    const char *chat_template;
    uint64_t n_parameters;
    bool generates, embeds, ranks, sees, calls_tools, reasons, infills;
    json_t *keys; /* GGUF's, without the long lists. */
} cria_model_facts;

typedef struct {
    const char *name; /* Such as OWNER/REPO, OWNER/REPO:Q4_K_M, or Ollama's llama3.2:latest. */
    cria_model_origin origin;
    const char *path;    /* For cria_model_load. */
    const char *problem; /* Why cria cannot run it, or NULL. Scanning finds missing files, and examining the rest. */
    uint64_t size_bytes; /* On the disk, over all its revisions. */
    time_t modified;
    char digest[65]; /* It changes when the model does. */
    cria_model_facts facts;

    /* What belongs to it. Each may be NULL or empty. */
    const char *quant; /* To load `path` with. */
    const char *projector, *drafter;
    cria_str_span adapters;
    /* Ollama's other layers, as "system", "template", "license", "messages", and "parameters" in [name, text]. */
    json_t *modelfile;
} cria_listed_model;

typedef struct {
    CRIA_ARRAY(cria_listed_model) models;
    CRIA_ARRAY(const char *) omissions; /* Why some could not be listed. */
    cria_arena arena;
    bool failed; /* Memory ran out. */
} cria_catalog;

void cria_catalog_deinit(cria_catalog *catalog);

/* Adds every model on the machine, and sorts all by name. It opens no model, and passes over what it cannot read. */
cria_status cria_catalog_scan(cria_catalog *catalog, cria_error *err);
void cria_catalog_log_omissions(const cria_catalog *catalog);
/* Adds a file or a folder that lies anywhere. `projector` may be NULL. */
cria_status cria_catalog_add_path(cria_catalog *catalog, const char *name, const char *path, const char *projector,
                                  cria_error *err);
/* Adds another catalog's model under a new name, without its facts. The copy outlasts that catalog. */
cria_status cria_catalog_add_copy(cria_catalog *catalog, const char *name, const cria_listed_model *model,
                                  cria_error *err);
/* Sets each model's facts, or its problem. They are remembered in cria's cache, so only a new model takes time. */
cria_status cria_catalog_examine(cria_catalog *catalog, cria_error *err);
/* Adds a model as it has been loaded, with its facts. `known` is optional, and lends the rest. *out is valid until the
 * catalog changes. */
cria_status cria_catalog_add_loaded(cria_catalog *catalog, const cria_model *model, const cria_listed_model *known,
                                    const cria_listed_model **out, cria_error *err);

/* True if `model` is the other's weights, quantised once. It cannot run without them. */
bool cria_is_quantised_from(const cria_listed_model *model, const cria_listed_model *other);
/* True for the whole of a name, in any case, and with or without ":latest". */
bool cria_is_name_of(cria_str given, const char *name);
/* Takes a whole name, or a part that only one model has. CRIA_ERR_NOT_FOUND if none has it, and CRIA_ERR_INVALID, with
 * their names, if several do. */
cria_status cria_catalog_find(const cria_catalog *catalog, const char *given, const cria_listed_model **out,
                              cria_error *err);
