/* What a caller reads from a request: events, statistics and results. The text is put together here, on the polling
 * thread, so the engine never waits for a slow reader and never allocates for one. */
#include "engine/engine.h"

#include "base/options.h"
#include "base/system.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <time.h>

/* ---- Events ---- */

/* The choice whose reader is furthest behind, so that choices' events interleave. NULL if none has news. */
static cria_sequence *choice_with_news(cria_request *request) {
    cria_sequence *best = NULL;
    for (cria_sequence *choice = request->choices; choice < request->choices + request->options.n_choices; choice++) {
        cria_choice_progress seen = choice->reader.seen;
        if (seen.n_generated == choice->published.n_generated && seen.finish == choice->published.finish) continue;
        if (!best || seen.n_generated < best->reader.seen.n_generated) best = choice;
    }
    return best;
}

/* Needs the mutex. Sets the event's kind and choice, or returns false if there is no event yet. */
static bool claim_event(cria_request *request, cria_event *event) {
    if (request->reader.n_processed < request->published.stats.n_processed) {
        request->reader.n_processed = request->published.stats.n_processed;
        *event = (cria_event){.kind = CRIA_EVENT_PROGRESS, .token = CRIA_NO_TOKEN, .text = CRIA_STR("")};
        return true;
    }
    const cria_sequence *sequence = choice_with_news(request);
    if (!sequence) return false;
    bool has_token = sequence->reader.seen.n_generated < sequence->published.n_generated;
    *event = (cria_event){.kind = has_token ? CRIA_EVENT_TOKEN : CRIA_EVENT_FINISH,
                          .choice = sequence - request->choices,
                          .token = CRIA_NO_TOKEN};
    return true;
}

/* Makes the event's text from the held bytes up to `end`, which counts from the start of the choice's text. */
static cria_status show_text(cria_sequence *sequence, size_t end, cria_event *event, cria_error *err) {
    cria_buffer *held = &sequence->reader.held, *text = &sequence->request->reader.text;
    if (held->failed) return cria_no_memory(err);
    cria_buffer_truncate(text, 0);
    cria_str bytes = cria_str_slice(cria_buffer_view(held), 0, end - sequence->reader.n_shown_bytes);
    size_t n_used = cria_utf8_repair(bytes, event->kind == CRIA_EVENT_TOKEN, text);
    cria_buffer_consume(held, n_used);
    sequence->reader.n_shown_bytes += n_used;
    event->text = cria_buffer_view(text);
    return text->failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status fill_token_event(cria_sequence *sequence, cria_event *event, cria_error *err) {
    const cria_request *request = sequence->request;
    uint32_t index = sequence->reader.seen.n_generated++;
    event->token = sequence->tokens[request->options.prompt.len + index];
    if (request->options.logprobs) event->score = sequence->scores.scores[index];
    cria_buffer_append(&sequence->reader.held, cria_request_token_text(request, event->token));
    return show_text(sequence, sequence->n_safe_bytes[index], event, err);
}

static cria_status fill_finish_event(cria_sequence *sequence, cria_event *event, cria_error *err) {
    const cria_stop_search *stop = &sequence->stop;
    event->finish = sequence->reader.seen.finish = sequence->finish;
    event->stop = stop->found;
    return show_text(sequence, stop->found.len ? stop->n_safe_bytes : stop->n_bytes, event, err);
}

static cria_status wait_for_event(cria_request *request, int timeout_ms, cria_event *event) {
    pthread_mutex_t *mutex = &request->engine->mutex;
    struct timespec deadline = cria_time_after(timeout_ms);
    cria_status status = CRIA_OK;
    pthread_mutex_lock(mutex);
    while (status == CRIA_OK && !claim_event(request, event)) {
        if (request->published.has_ended)
            status = CRIA_DONE;
        else if (timeout_ms < 0)
            pthread_cond_wait(&request->has_news, mutex);
        else if (pthread_cond_clockwait(&request->has_news, mutex, CLOCK_MONOTONIC, &deadline) != 0)
            status = CRIA_TIMEOUT;
    }
    pthread_mutex_unlock(mutex);
    return status;
}

cria_status cria_request_poll(cria_request *request, int timeout_ms, const cria_event **event, cria_error *err) {
    *event = NULL;
    cria_event *next = &request->reader.event;
    cria_status status = wait_for_event(request, timeout_ms, next);
    if (status == CRIA_DONE && request->error.status != CRIA_OK)
        return cria_fail(err, request->error.status, "%s", request->error.message);
    if (status != CRIA_OK) return status;
    if (next->kind == CRIA_EVENT_TOKEN) CRIA_TRY(fill_token_event(&request->choices[next->choice], next, err));
    if (next->kind == CRIA_EVENT_FINISH) CRIA_TRY(fill_finish_event(&request->choices[next->choice], next, err));
    *event = next;
    return CRIA_OK;
}

/* ---- Results ---- */

static cria_request_progress read_progress(cria_request *request) {
    pthread_mutex_lock(&request->engine->mutex);
    cria_request_progress progress = request->published;
    pthread_mutex_unlock(&request->engine->mutex);
    return progress;
}

void cria_request_read_stats(cria_request *request, cria_request_stats *stats, size_t size) {
    cria_request_stats ours = read_progress(request).stats;
    cria_options_export(stats, size, &ours, sizeof ours);
}

static cria_status not_there(const char *what, uint32_t index, cria_error *err) {
    return cria_fail(err, CRIA_ERR_NOT_REQUESTED,
                     "the request has no %s %" PRIu32 ": it was not asked for, or is not computed yet", what, index);
}

cria_status cria_request_logits(cria_request *request, uint32_t position, cria_f32_span *out, cria_error *err) {
    *out = (cria_f32_span){0};
    size_t first = request->options.logits_from, n_vocab = request->engine->model->info.n_vocab;
    if (position < first || position >= read_progress(request).n_outputs)
        return not_there("logits at position", position, err);
    *out = (cria_f32_span){request->logits + (position - first) * n_vocab, n_vocab};
    return CRIA_OK;
}

cria_status cria_request_prompt_score(cria_request *request, uint32_t position, cria_token_score *out,
                                      cria_error *err) {
    *out = (cria_token_score){0};
    if (!request->options.prompt_logprobs || position == 0 || position >= request->options.prompt.len ||
        position > read_progress(request).n_outputs)
        return not_there("score at position", position, err);
    *out = request->prompt_scores.scores[position];
    return CRIA_OK;
}

cria_status cria_request_embedding(cria_request *request, uint32_t row, cria_f32_span *out, cria_error *err) {
    *out = (cria_f32_span){0};
    size_t n_prompt = request->options.prompt.len,
           n_rows = request->options.pooling == CRIA_POOLING_NONE ? n_prompt : 1;
    if (!request->options.embed || row >= n_rows || read_progress(request).n_outputs < n_prompt)
        return not_there("embedding row", row, err);
    *out = (cria_f32_span){request->embedding + row * request->d_embedding, request->d_embedding};
    return CRIA_OK;
}
