/* pass.h: running one of a neural drafter's graphs over rows that are added run by run. The drafter's cache uses the
 * target's page numbers, so it is shared, copied and evicted with the target's and needs no bookkeeping of its own. */
#pragma once

#include "cache/cache.h"
#include "load/draft.h"

/* Zeroed means empty. */
typedef struct {
    const cria_draft_model *model;
    cria_executor *executors[CRIA_DRAFT_GRAPH_COUNT];
    cria_arena arena;

    cria_batch batch; /* For the decoder. The other graphs have no attention, and take it as it is. */
    bool has_failed;  /* The last run did, with a warning in the log. */
    float *inputs;    /* What the rows import, one after another. */
} cria_draft_pass;

/* Deinit after a failure too. */
cria_status cria_draft_pass_init(cria_draft_pass *pass, const cria_draft_model *model, cria_executor_options options,
                                 size_t d_features, cria_error *err);
void cria_draft_pass_deinit(cria_draft_pass *pass);

/* As cria_batch_add_run, with the sequence's pages. The caller fills in the rows' tokens, inputs and samples. */
uint32_t cria_draft_pass_add(cria_draft_pass *pass, const cria_cache_sequence *cached, cria_run run, bool is_output);
/* Runs the graph, after the encoder if the inputs are features. */
void cria_draft_pass_run(cria_draft_pass *pass, cria_draft_graph_role role, bool has_features);

/* The width of what a graph exports; 0 if nothing. */
size_t cria_draft_export_width(const cria_draft_model *model, cria_draft_graph_role role);
/* Results of a graph's last run. They are not valid if it failed. */
const float *cria_draft_pass_export(const cria_draft_pass *pass, cria_draft_graph_role role);
const cria_sample_result *cria_draft_pass_sample(const cria_draft_pass *pass, cria_draft_graph_role role, uint32_t row);
