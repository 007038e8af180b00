#include "engine/draft/backlog.h"

#include "base/span.h"

static float *features_at(const cria_backlog *backlog, uint32_t position) {
    return backlog->features + position % CRIA_PAGE_LEN * backlog->d_features;
}

void cria_backlog_feed(const cria_backlog *backlog, uint32_t position, cria_draft_pass *pass, uint32_t row) {
    memcpy(pass->inputs + row * backlog->d_features, features_at(backlog, position),
           backlog->d_features * sizeof(float));
}

void cria_backlog_hand_over(cria_backlog *backlog, cria_draft_pass *pass, cria_run next) {
    cria_draft_method method = pass->model->parts.method;
    cria_run run = next;
    run.first_slot = method == CRIA_DRAFT_BY_PROBING ? next.first_slot : cria_min(backlog->begin, next.first_slot);
    run.n_rows = next.first_slot - run.first_slot;
    uint32_t row = cria_draft_pass_add(pass, backlog->cached, run, false);
    for (uint32_t position = run.first_slot; position < next.first_slot; position++, row++) {
        pass->batch.rows[row].token = backlog->cached->history[position + (method == CRIA_DRAFT_BY_FEATURES)];
        cria_backlog_feed(backlog, position, pass, row);
    }
    backlog->begin = backlog->end;
}

void cria_backlog_catch_up(cria_backlog *backlog, cria_draft_pass *pass) {
    if (!backlog->cached) return;
    cria_batch_begin(&pass->batch, 0);
    cria_backlog_hand_over(backlog, pass,
                           (cria_run){.first_slot = backlog->end, .state_slot = backlog->cached->state_slot});
    if (pass->batch.n_rows > 0) cria_draft_pass_run(pass, CRIA_DRAFT_DECODER, true);
}

static void keep_state(cria_backlog *backlog, cria_draft_pass *pass) {
    cria_backlog_catch_up(backlog, pass);
    pass->model->backend->copy_state(pass->executors[CRIA_DRAFT_DECODER], backlog->cached->state_slot,
                                     backlog->spare_slot);
}

void cria_backlog_extend(cria_backlog *backlog, cria_draft_pass *pass, const cria_cache_sequence *cached,
                         const cria_part_rows *rows, const cria_taps *taps) {
    /* A recurrent target runs rows again after a wrong guess. */
    backlog->begin = backlog->cached ? cria_min(backlog->begin, rows->begin) : rows->begin;
    backlog->cached = cached;
    bool has_all_taps = cria_draft_tapped_rows(&pass->model->parts) == CRIA_ROWS_ALL;
    for (backlog->end = has_all_taps ? rows->begin : rows->first_output; backlog->end < rows->kept_end;) {
        if (backlog->spare_slot && backlog->end + 1 == rows->kept_end) keep_state(backlog, pass);
        uint32_t position = backlog->end++;
        size_t row = cria_part_row_at(rows, position);
        float *features = features_at(backlog, position);
        for (size_t i = 0; i < taps->len; features += taps->widths[i++])
            memcpy(features, taps->rows[i] + row * taps->widths[i], taps->widths[i] * sizeof(float));
        if (backlog->end % CRIA_PAGE_LEN == 0) cria_backlog_catch_up(backlog, pass);
    }
}
