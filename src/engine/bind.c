/* From a step's parts to its batch: rows, page tables, and for each output row what to sample. */
#include "engine/engine.h"

#include "base/span.h"

static bool allows(const uint64_t *mask, cria_token token) {
    return !mask || mask[token / 64] >> token % 64 & 1;
}

/* A copy of what the grammar allows next, for output row `row`. NULL if that is everything. */
static const uint64_t *keep_mask(cria_step *step, cria_sequence *sequence, uint32_t row, cria_error *err) {
    const uint64_t *mask = NULL;
    if (!sequence->matcher || cria_matcher_mask(sequence->matcher, &mask, err) != CRIA_OK || !mask) return NULL;
    return memcpy(step->masks + row * step->mask_len, mask, step->mask_len * sizeof *mask);
}

static cria_sample_row score_row(const cria_request_options *options, cria_token token, bool is_wanted) {
    if (!is_wanted) return (cria_sample_row){.mode = CRIA_SAMPLE_SKIP};
    return (cria_sample_row){
        .mode = CRIA_SAMPLE_SCORE, .token = token, .logprobs = CRIA_LOGPROBS_RAW, .n_top = options->n_top_logprobs};
}

/* The row that yields the token after the sequence's end and `n_drafted` guesses. */
static cria_sample_row draw_row(cria_sequence *sequence, uint32_t n_drafted, const uint64_t *allowed) {
    const cria_request_options *options = &sequence->request->options;
    cria_token forced = cria_sequence_forced_token(sequence);
    if (forced != CRIA_NO_TOKEN && allows(allowed, forced)) return score_row(options, forced, true);

    cria_token_span history = {sequence->tokens, sequence->len + n_drafted};
    cria_sample_row row = cria_sampler_row(sequence->sampler, history, n_drafted);
    row.allowed = allowed;
    if (options->logprobs) {
        row.logprobs = options->post_sampling_logprobs ? CRIA_LOGPROBS_POST_SAMPLING : CRIA_LOGPROBS_RAW;
        row.n_top = options->n_top_logprobs;
    }
    return row;
}

/* Walks the grammar along the draft and back. The draft ends where the grammar rules it out; trouble on a path that
 * is only a guess must not fail the request. */
static void bind_draws(cria_step *step, cria_step_part *part, uint32_t row) {
    cria_sequence *sequence = part->sequence;
    const cria_token *draft = sequence->tokens + sequence->len;
    step->batch.samples[row] = draw_row(sequence, 0, keep_mask(step, sequence, row, &sequence->request->error));
    uint32_t n_kept = 0, n_walked = 0;
    while (n_kept < part->rows.n_drafted && allows(step->batch.samples[row].allowed, draft[n_kept])) {
        cria_error error = {0};
        if (sequence->matcher && cria_matcher_accept(sequence->matcher, draft[n_kept], NULL) != CRIA_OK) break;
        n_walked++;
        const uint64_t *allowed = keep_mask(step, sequence, ++row, &error);
        if (error.status != CRIA_OK) break;
        step->batch.samples[row] = draw_row(sequence, ++n_kept, allowed);
    }
    if (sequence->matcher) cria_matcher_rollback(sequence->matcher, n_walked);
    part->rows.end -= part->rows.n_drafted - n_kept;
    part->rows.n_drafted = n_kept;
}

static void bind_samples(cria_step *step, cria_step_part *part) {
    const cria_sequence *sequence = part->sequence;
    const cria_request *request = sequence->request;
    uint32_t row = part->rows.first_output_row, position = part->rows.first_output;
    for (; position < part->rows.end && position + 1 < sequence->len; position++)
        step->batch.samples[row++] =
            score_row(&request->options, sequence->tokens[position + 1], request->options.prompt_logprobs);
    if (position == part->rows.end) return;
    if (cria_request_generates(request))
        bind_draws(step, part, row);
    else
        step->batch.samples[row] = (cria_sample_row){.mode = CRIA_SAMPLE_SKIP};
}

/* Adds a run for the positions from `begin` up to `end`, and returns its first row. */
static uint32_t bind_run(cria_batch *batch, const cria_sequence *sequence, uint32_t begin, uint32_t end,
                         bool is_output) {
    const cria_cache_sequence *cached = sequence->cached;
    cria_run run = {.n_rows = end - begin,
                    .first_slot = begin,
                    .pages = {cached->pages[CRIA_POOL_FULL], cached->pages[CRIA_POOL_WINDOW]},
                    .state_slot = cached->state_slot,
                    .adapters = sequence->request->adapters,
                    .is_long = cria_root_is_long(cached->root)};
    uint32_t first_row = cria_batch_add_run(batch, run, is_output);
    for (uint32_t position = begin, row = first_row; position < end; position++, row++) {
        batch->rows[row].token = sequence->tokens[position];
        batch->rows[row].segment =
            position >= sequence->request->options.second_segment && batch->graph->n_segments > 1;
        cria_batch_set_horizon(batch, row, cria_request_span_at(sequence->request, position).end);
    }
    return first_row;
}

void cria_step_bind(cria_engine *engine) {
    cria_step *step = &engine->step;
    uint32_t n_outputs = 0;
    for (cria_step_part *part = step->parts; part < step->parts + step->n_parts; part++) {
        part->rows.first_output_row = n_outputs;
        bind_samples(step, part);
        n_outputs += part->rows.end - part->rows.first_output;
    }
    cria_batch_begin(&step->batch, n_outputs);
    for (cria_step_part *part = step->parts; part < step->parts + step->n_parts; part++) {
        cria_part_rows *rows = &part->rows;
        cria_cache_prepare(engine->cache, part->sequence->cached, rows->end, rows->n_drafted > 0);
        if (engine->disk && part->sequence->request->is_shared)
            cria_disk_prepare(engine->disk, part->sequence->cached, rows->n_drafted);
        rows->first_row = bind_run(&step->batch, part->sequence, rows->begin, rows->first_output, false);
        bind_run(&step->batch, part->sequence, rows->first_output, rows->end, true);
    }
    cria_sight_bind(engine);
}
