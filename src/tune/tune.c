#include "tune/tune.h"

#include "base/log.h"
#include "base/span.h"
#include "base/topology.h"
#include "load/loaded.h"
#include "model/drafter.h"
#include "tune/drafter_file.h"
#include "tune/progress.h"
#include "tune/prompts.h"
#include "tune/replies.h"
#include "tune/train_judge.h"
#include "tune/train_network.h"

#include <unistd.h>

uint64_t cria_model_fingerprint(const cria_model *model) {
    return model->fingerprint;
}

bool cria_model_has_mtp_head(const cria_model *model) {
    return cria_has_mtp_head(model->source.checkpoint);
}

/* Appends the held-out replies or the others, as a drafter's file lists them. Returns the new end. */
static cria_token *list_replies(const cria_dataset *data, bool is_held_out, cria_token *end) {
    for (const cria_data_row *row = data->rows; row < data->rows + data->n_rows; row++) {
        const cria_example *example = row->example;
        if (row->place > 0 || cria_tuning_prompt_is_held_out(example->index) != is_held_out) continue;
        size_t len = cria_min(example->n_prompt, CRIA_TUNED_LEAD_IN) + example->n_generated;
        end = mempcpy(end, example->tokens + example->n_prompt + example->n_generated - len, len * sizeof *end);
        *end++ = CRIA_NO_TOKEN;
    }
    return end;
}

static cria_status fit(const cria_model *model, const cria_corpus *corpus, cria_tune_options options, cria_arena *arena,
                       float *share_right, cria_error *err) {
    const cria_tensor *embedding = cria_checkpoint_find(model->source.checkpoint, "token_embd.weight");
    const cria_tensor *own_head = cria_checkpoint_find(model->source.checkpoint, "output.weight");
    cria_tuning t = {.model_name = model->info.name, .fingerprint = corpus->origin.fingerprint};
    CRIA_TRY(cria_dataset_init(&t.data, corpus, options.n_replies, embedding, arena, err));
    cria_log(CRIA_LOG_INFO, "fitting a drafter to %zu tokens", t.data.n_rows);
    CRIA_TRY(cria_report_tuning(options.progress, "cutting the head down", 0, 1, err));
    CRIA_TRY(cria_small_head_init(&t.head, &t.data, own_head ? own_head : embedding, arena, err));
    CRIA_TRY(cria_train_network(&t.data, &t.head, options.progress, arena, &t.network, err));

    size_t most_listed = t.data.n_rows + corpus->examples.len * (CRIA_TUNED_LEAD_IN + 1);
    cria_token *replies = cria_arena_alloc(arena, most_listed, sizeof *replies);
    if (!replies) return cria_no_memory(err);
    cria_token *held_out = list_replies(&t.data, false, replies);
    t.replies = (cria_token_span){replies, list_replies(&t.data, true, held_out) - replies};
    cria_witnesses witnesses = {&t.data, &t.head, &t.network, {replies, held_out - replies}};
    CRIA_TRY(cria_train_judge(witnesses, options.progress, &t.judge, share_right, err));
    return cria_write_tuned_drafter(&t, options.drafter_path, err);
}

static cria_status collect(const cria_model *model, cria_tune_options options, cria_corpus *corpus, cria_error *err) {
    cria_corpus_origin origin = {model->fingerprint, model->info.n_vocab, CRIA_N_TUNED_TAPS * model->info.d_model};
    CRIA_TRY(cria_corpus_open(corpus, options.corpus_path, origin, err));
    if (corpus->examples.len > 0) cria_log(CRIA_LOG_INFO, "%zu replies were kept", corpus->examples.len);
    return cria_write_replies(model, (cria_reply_order){options.n_replies, options.n_threads, options.progress}, corpus,
                              err);
}

cria_status cria_tune(const cria_model *model, cria_tune_options options, float *share_right, cria_error *err) {
    if (!model->info.generates)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "this model does not generate text, so a drafter is no use to it");
    /* A missing library should show now, and not after the replies have been written. */
    CRIA_TRY(cria_algebra_load(options.n_threads ? options.n_threads : (uint32_t)cria_default_threads(), err));
    cria_corpus corpus = {0};
    cria_arena arena = {0};
    cria_status status = collect(model, options, &corpus, err);
    if (status == CRIA_OK) status = fit(model, &corpus, options, &arena, share_right, err);
    if (status == CRIA_OK) unlink(options.corpus_path);
    cria_arena_deinit(&arena);
    cria_corpus_close(&corpus);
    return status;
}
