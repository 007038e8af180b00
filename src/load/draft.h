/* draft.h: a neural drafter for one target. Opening builds its graphs, and uploading takes in its weights.
 * Ownership: zeroed means closed; close releases everything, also after a failed open. The target and its graph must
 * outlive it. */
#pragma once

#include "load/loaded.h"
#include "model/drafter.h"

typedef struct {
    cria_source source;
    cria_checkpoint quantised_target; /* For the weights that it borrows. */
    cria_draft_graphs parts;
    const cria_backend *backend;
    cria_device_weights *weights[CRIA_DRAFT_GRAPH_COUNT];
} cria_draft_model;

typedef struct {
    const char *path;  /* NULL: the target's own MTP head. */
    const char *type;  /* Such as "draft-eagle3". NULL: whatever the file is. */
    const char *quant; /* A mix for weights that are stored as floats, "none", or NULL for the default. */
    uint32_t n_ctx;
} cria_draft_options;

/* Refuses a drafter that does not fit the target, saying what differs. */
cria_status cria_draft_model_open(cria_draft_model *draft, const cria_model *target, const cria_graph *target_graph,
                                  cria_draft_options options, cria_error *err);
/* Beside the weights of its target, which are `backend`'s and which the options name. */
cria_status cria_draft_model_upload(cria_draft_model *draft, const cria_backend *backend, cria_upload_options options,
                                    cria_error *err);
void cria_draft_model_close(cria_draft_model *draft);
