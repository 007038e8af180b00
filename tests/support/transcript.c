#include "support/transcript.h"

#include "support/testing.h"

cria_sampling transcript_sampling(const cria_model *model) {
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    sampling.ignore_eos = true;
    return sampling;
}

static void append_bytes(cria_buffer *out, const void *data, size_t size_bytes) {
    cria_buffer_append(out, (cria_str){data, size_bytes});
}

static void append_score(cria_buffer *out, cria_token_score score) {
    append_bytes(out, &score.logprob, sizeof score.logprob);
    append_bytes(out, score.top.data, score.top.len * sizeof *score.top.data);
}

static void record_event(transcript *t, const cria_event *event) {
    size_t choice = event->choice;
    cria_buffer_append(&t->text[choice], event->text);
    if (event->kind == CRIA_EVENT_FINISH) t->finish[choice] = event->finish;
    if (event->kind != CRIA_EVENT_TOKEN) return;
    CHECK(t->finish[choice] == CRIA_FINISH_NONE && t->n_tokens[choice] < CRIA_COUNT(*t->tokens), "a token too many");
    t->tokens[choice][t->n_tokens[choice]++] = event->token;
    append_bytes(&t->events[choice], &event->token, sizeof event->token);
    cria_buffer_append(&t->events[choice], event->text);
    append_score(&t->events[choice], event->score);
}

static void record_rows(transcript *t, cria_request *request) {
    for (uint32_t position = 0; position < t->stats.n_prompt + t->stats.n_generated; position++) {
        cria_f32_span row;
        cria_token_score score;
        if (cria_request_logits(request, position, &row, NULL) == CRIA_OK)
            append_bytes(&t->rows, row.data, row.len * sizeof(float));
        if (cria_request_embedding(request, position, &row, NULL) == CRIA_OK)
            append_bytes(&t->rows, row.data, row.len * sizeof(float));
        if (cria_request_prompt_score(request, position, &score, NULL) == CRIA_OK) append_score(&t->rows, score);
    }
}

transcript transcript_of(cria_request *request) {
    transcript t = {0};
    const cria_event *event;
    while (cria_request_poll(request, -1, &event, &t.error) == CRIA_OK) record_event(&t, event);
    cria_request_read_stats(request, &t.stats, sizeof t.stats);
    record_rows(&t, request);
    cria_request_destroy(request);
    return t;
}

transcript transcript_run(cria_engine *engine, const cria_request_options *options) {
    cria_request *request;
    CHECK_OK(cria_request_submit(engine, options, &request, &err));
    return transcript_of(request);
}

void transcript_deinit(transcript *t) {
    for (size_t choice = 0; choice < TRANSCRIPT_MAX_CHOICES; choice++) {
        cria_buffer_deinit(&t->events[choice]);
        cria_buffer_deinit(&t->text[choice]);
    }
    cria_buffer_deinit(&t->rows);
}

static bool same(const cria_buffer *a, const cria_buffer *b) {
    return cria_str_equal(cria_buffer_view(a), cria_buffer_view(b));
}

bool transcript_agrees(const transcript *t, const transcript *whole) {
    bool agrees = t->error.status == CRIA_OK && whole->error.status == CRIA_OK, was_cancelled = false;
    for (size_t i = 0; i < TRANSCRIPT_MAX_CHOICES; i++) {
        was_cancelled |= t->finish[i] == CRIA_FINISH_CANCELLED;
        if (t->finish[i] == CRIA_FINISH_CANCELLED)
            agrees &= cria_str_starts_with(cria_buffer_view(&whole->events[i]), cria_buffer_view(&t->events[i]));
        else
            agrees &= same(&t->events[i], &whole->events[i]) && same(&t->text[i], &whole->text[i]) &&
                      t->finish[i] == whole->finish[i];
    }
    return agrees && (was_cancelled || same(&t->rows, &whole->rows));
}
