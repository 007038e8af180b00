/* What is remembered of a model when it has been unloaded. */
#include "server/models/entries.h"

#include <stdio.h>

model_figures figures_of(const served_model *served) {
    const cria_model_info *model = cria_model_describe(served->model);
    model_figures figures = {
        .n_ctx = cria_engine_describe(served->engine)->n_ctx_per_sequence,
        .n_ctx_train = model->n_ctx_train,
        .n_vocab = model->n_vocab,
        .d_model = model->d_model,
        .n_parameters = model->n_parameters,
        .weight_bytes = model->size_bytes,
        .generates = model->generates,
    };
    snprintf(figures.quant, sizeof figures.quant, "%s", model->quant);
    return figures;
}

cria_engine_stats stats_of(const served_model *served) {
    cria_engine_stats stats;
    cria_engine_read_stats(served->engine, &stats, sizeof stats);
    return stats;
}

void add_stats(cria_engine_stats *sum, cria_engine_stats more) {
    sum->n_running += more.n_running;
    sum->n_waiting += more.n_waiting;
    sum->n_held_tokens += more.n_held_tokens;
    sum->last_step_failed |= more.last_step_failed;
    sum->n_steps += more.n_steps;
    sum->n_sequence_steps += more.n_sequence_steps;
    sum->n_prompt_tokens += more.n_prompt_tokens;
    sum->n_cached_tokens += more.n_cached_tokens;
    sum->n_generated_tokens += more.n_generated_tokens;
    sum->n_preemptions += more.n_preemptions;
    sum->prompt_ms += more.prompt_ms;
    sum->generation_ms += more.generation_ms;
    sum->n_drafts += more.n_drafts;
    sum->n_drafted_tokens += more.n_drafted_tokens;
    sum->n_accepted_tokens += more.n_accepted_tokens;
}
