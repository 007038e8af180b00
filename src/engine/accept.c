/* Takes a step's results one row at a time. A row after a drafted token counts only if that token was the one drawn,
 * and the sequence is cut at its first reason to end, so drafting cannot show in anything that a request yields. */
#include "engine/engine.h"

#include "base/span.h"

#include <inttypes.h>

static cria_status not_finite(uint32_t position, cria_error *err) {
    return cria_fail(err, CRIA_ERR_NOT_FINITE,
                     "the model produced NaN or infinity at position %" PRIu32
                     "; its file may be damaged, or it may need `cache_type_k` f32 `cache_type_v` f32",
                     position);
}

static cria_f32_span read_output(const cria_engine *engine, cria_output_kind kind, uint32_t row) {
    return engine->model->backend->read_output(engine->executor, kind, row);
}

/* ---- Results other than tokens ---- */

static void keep_features(const cria_engine *engine, float *out, uint32_t row) {
    for (size_t i = 0; i < engine->graph->exports.len; i++) {
        size_t width = cria_width(engine->graph, engine->graph->exports.data[i].value);
        memcpy(out, engine->model->backend->read_export(engine->executor, i).data + row * width, width * sizeof *out);
        out += width;
    }
}

static cria_status keep_outputs(cria_engine *engine, cria_request *request, uint32_t position, uint32_t row,
                                cria_error *err) {
    const cria_request_options *options = &request->options;
    if (request->features && position + 1 >= options->prompt.len && position + 1 < request->max_len)
        keep_features(engine, request->features + (position + 1 - options->prompt.len) * engine->d_kept_features, row);
    if (position >= options->logits_from) {
        cria_f32_span logits = read_output(engine, CRIA_OUTPUT_LOGITS, row);
        memcpy(request->logits + (position - options->logits_from) * logits.len, logits.data,
               logits.len * sizeof(float));
    }
    if (!options->embed) return CRIA_OK;
    cria_f32_span values = read_output(engine, cria_pooled_output(options->pooling), row);
    return cria_all_finite(values) ? cria_pooling_add(engine, request, position, values, err)
                                   : not_finite(position, err);
}

/* ---- Tokens ---- */

static cria_finish finish_after(const cria_engine *engine, const cria_sequence *sequence, cria_token token) {
    const cria_request *request = sequence->request;
    if (cria_tokenizer_ends_generation(engine->model->tokenizer, token)) return CRIA_FINISH_END;
    if (sequence->stop.found.len) return CRIA_FINISH_STOP;
    if (sequence->len - request->stats.n_prompt == request->options.max_tokens) return CRIA_FINISH_LENGTH;
    return sequence->len == request->max_len ? CRIA_FINISH_CONTEXT : CRIA_FINISH_NONE;
}

static cria_status append_token(cria_engine *engine, cria_sequence *sequence, const cria_sample_result *result,
                                cria_error *err) {
    cria_request *request = sequence->request;
    if (result->outcome == CRIA_SAMPLE_ALL_BANNED)
        return cria_fail(err, CRIA_ERR_INVALID,
                         "every token is banned at position %" PRIu32 "; loosen logit_bias, ignore_eos or the grammar",
                         sequence->len);
    if (sequence->matcher) CRIA_TRY(cria_matcher_accept(sequence->matcher, result->token, err));
    cria_sampler_accept(sequence->sampler, result);

    uint32_t index = sequence->len - request->stats.n_prompt;
    CRIA_TRY(cria_request_keep_score(request, &sequence->scores, index, result, err));
    sequence->tokens[sequence->len++] = result->token;
    cria_str text = cria_request_token_text(request, result->token);
    cria_reasoning_accept(&sequence->reasoning, &request->options.reasoning,
                          (cria_token_span){sequence->tokens, sequence->len}, text);
    cria_stop_search_feed(&sequence->stop, request->stops, text);
    sequence->n_safe_bytes[index] = sequence->stop.n_safe_bytes;
    sequence->finish = finish_after(engine, sequence, result->token);
    request->stats.n_generated++;
    engine->stats.n_generated_tokens++;
    return CRIA_OK;
}

static cria_status accept_row(cria_engine *engine, cria_sequence *sequence, uint32_t row, cria_error *err) {
    cria_request *request = sequence->request;
    uint32_t position = sequence->next_output;
    if (cria_sequence_is_first(sequence)) CRIA_TRY(keep_outputs(engine, request, position, row, err));
    if (!engine->graph->outputs[CRIA_OUTPUT_LOGITS].id) return CRIA_OK;

    const cria_sample_result *result = &engine->model->backend->read_samples(engine->executor).data[row];
    if (result->outcome == CRIA_SAMPLE_NOT_FINITE) return not_finite(position, err);
    if (position + 1 == sequence->len)
        return cria_request_generates(request) ? append_token(engine, sequence, result, err) : CRIA_OK;
    return cria_request_keep_score(request, &request->prompt_scores, position + 1, result, err);
}

static void count_draft(cria_engine *engine, cria_request *request, const cria_part_rows *rows) {
    /* Guesses past the sequence's end were neither right nor wrong. */
    uint32_t n_drafted = rows->has_wrong_guess ? rows->n_drafted : rows->n_accepted;
    request->stats.n_drafted += n_drafted;
    request->stats.n_accepted += rows->n_accepted;
    engine->stats.n_drafts += n_drafted > 0;
    engine->stats.n_drafted_tokens += n_drafted;
    engine->stats.n_accepted_tokens += rows->n_accepted;
}

void cria_step_accept(cria_engine *engine, cria_step_part *part) {
    cria_sequence *sequence = part->sequence;
    cria_request *request = sequence->request;
    cria_part_rows *rows = &part->rows;
    uint32_t position = rows->first_output, row = rows->first_output_row, old_len = sequence->len;
    while (position < rows->end && !cria_sequence_has_ended(sequence)) {
        cria_token guess =
            position + 1 >= old_len && position + 1 < rows->end ? sequence->tokens[position + 1] : CRIA_NO_TOKEN;
        if (accept_row(engine, sequence, row++, &request->error) != CRIA_OK) break;
        sequence->next_output = ++position;
        if (guess == CRIA_NO_TOKEN) continue;
        rows->has_wrong_guess = sequence->tokens[position] != guess;
        rows->n_accepted += !rows->has_wrong_guess;
        /* The next row was set up to draw freely, which a spent reasoning budget no longer allows. */
        if (rows->has_wrong_guess || cria_sequence_forced_token(sequence) != CRIA_NO_TOKEN) break;
    }
    if (!cria_request_generates(request) && position == sequence->len && !cria_sequence_has_ended(sequence))
        sequence->finish = CRIA_FINISH_LENGTH;
    rows->kept_end = cria_max(position, rows->end - rows->n_drafted);
    request->stats.n_steps += sequence->len > old_len;
    count_draft(engine, request, rows);
}
