#include "tune/replies.h"

#include "base/json.h"
#include "base/span.h"
#include "engine/engine.h"
#include "tune/progress.h"
#include "tune/prompts.h"

#include <math.h>

/* With this many rows a step is bound by arithmetic, so more would only take memory. */
enum { MOST_AT_ONCE = 32 };
/* Many short replies teach more than a few long ones, and their attention costs less. */
enum { MOST_REPLY_TOKENS = 256, CONTEXT_PER_REPLY = 320 };
enum { POLL_MS = 200 };
/* Near what greedy decoding writes, without its loops. */
static const float TEMPERATURE = 0.4F;

typedef struct {
    cria_request *request; /* NULL while the place is free. */
    uint32_t index, n_generated;
} place;

typedef struct {
    const cria_model *model;
    cria_reply_order order;
    cria_corpus *corpus;
    cria_engine *engine;
    place places[MOST_AT_ONCE];
    uint32_t next_index, n_done;
} writer;

static cria_status start_engine(writer *w, cria_error *err) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.spec_type = "none";
    options.n_threads = w->order.n_threads;
    options.n_checkpoints = 0;
    cria_status status = CRIA_ERR_NO_MEMORY;
    for (uint32_t n = MOST_AT_ONCE; n > 0 && status == CRIA_ERR_NO_MEMORY; n /= 2) {
        options.n_sequences = n;
        options.n_ctx = n * CONTEXT_PER_REPLY;
        status = cria_engine_create_tapped(w->model, &options, &w->engine, err);
    }
    return status;
}

/* ---- Asking ---- */

static cria_status format_as_chat(const cria_model *model, cria_str text, cria_token_span *out, cria_error *err) {
    json_t *messages = json_pack("[{ss ss%}]", "role", "user", "content", text.data, text.len);
    if (!messages) return cria_no_memory(err);
    cria_buffer json = {0};
    cria_json_write(messages, 0, &json);
    json_decref(messages);
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.messages = cria_buffer_view(&json);
    cria_chat *chat;
    cria_status status = json.failed ? cria_no_memory(err) : cria_chat_create(model, &options, &chat, err);
    cria_buffer_deinit(&json);
    if (status != CRIA_OK) return status;
    *out = cria_chat_tokens(chat);
    out->data = cria_memdup(out->data, out->len, sizeof *out->data);
    cria_chat_destroy(chat);
    return out->data ? CRIA_OK : cria_no_memory(err);
}

/* The caller frees out->data. */
static cria_status make_prompt(const cria_model *model, uint32_t index, cria_token_span *out, cria_error *err) {
    cria_buffer text = {0};
    cria_tuning_prompt(index, &text);
    cria_status status = format_as_chat(model, cria_buffer_view(&text), out, err);
    if (status == CRIA_ERR_UNSUPPORTED) { /* There is no template that works, so the model goes on from plain text. */
        cria_buffer_append(&text, cria_str_of("\n\n"));
        status = cria_tokenize(model, cria_buffer_view(&text), CRIA_ADD_SPECIAL, out, err);
    }
    if (text.failed) status = cria_no_memory(err);
    cria_buffer_deinit(&text);
    return status;
}

static cria_status submit(writer *w, cria_token_span prompt, place *p, cria_error *err) {
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, NULL);
    sampling.seed = p->index;
    sampling.temperature = TEMPERATURE;
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, w->model);
    /* A short context keeps the prompt's end, and half of itself for the reply. */
    size_t len = cria_min(prompt.len, cria_ceil_div(w->engine->info.n_ctx_per_sequence, 2));
    options.prompt = (cria_token_span){prompt.data + prompt.len - len, len};
    options.max_tokens = MOST_REPLY_TOKENS;
    options.sampling = &sampling;
    options.logprobs = true;
    options.n_top_logprobs = CRIA_N_LIKELIEST;
    return cria_request_submit(w->engine, &options, &p->request, err);
}

static cria_status ask_next(writer *w, place *p, cria_error *err) {
    while (cria_corpus_has(w->corpus, w->next_index)) w->next_index++;
    if (w->next_index >= w->order.n_replies) return CRIA_OK;
    *p = (place){.index = w->next_index++};
    cria_token_span prompt = {0};
    cria_status status = make_prompt(w->model, p->index, &prompt, err);
    if (status == CRIA_OK) status = submit(w, prompt, p, err);
    cria_free(prompt.data);
    return status;
}

/* ---- Collecting ---- */

static cria_status keep_reply(writer *w, const place *p, cria_error *err) {
    const cria_sequence *sequence = p->request->choices;
    size_t d_features = w->corpus->origin.d_features;
    cria_example example = {.index = p->index, .n_prompt = p->request->stats.n_prompt, .n_generated = p->n_generated};
    if (!cria_example_allocate(&example, d_features)) return cria_no_memory(err);
    memcpy(example.tokens, sequence->tokens, sequence->len * sizeof *example.tokens);
    for (size_t i = 0; i < example.n_generated; i++) {
        cria_logprob_span top = sequence->scores.scores[i].top;
        for (size_t rank = 0; rank < CRIA_N_LIKELIEST; rank++)
            example.likeliest[i * CRIA_N_LIKELIEST + rank] =
                rank < top.len ? top.data[rank] : (cria_logprob){.logprob = -INFINITY};
    }
    cria_type_encode(CRIA_FEATURES_TYPE, p->request->features, example.n_generated * d_features, example.features);
    return cria_corpus_add(w->corpus, example, err);
}

/* Takes the request's events, and frees its place if it has ended. */
static cria_status follow(writer *w, place *p, int timeout_ms, cria_error *err) {
    const cria_event *event;
    cria_status status;
    for (; (status = cria_request_poll(p->request, timeout_ms, &event, err)) == CRIA_OK; timeout_ms = 0)
        p->n_generated += event->kind == CRIA_EVENT_TOKEN;
    if (status != CRIA_DONE) return status == CRIA_TIMEOUT ? CRIA_OK : status;
    CRIA_TRY(keep_reply(w, p, err));
    cria_request_destroy(p->request);
    *p = (place){0};
    w->n_done++;
    return CRIA_OK;
}

static cria_status report(const writer *w, cria_error *err) {
    uint64_t done = (uint64_t)w->n_done * MOST_REPLY_TOKENS, total = (uint64_t)w->order.n_replies * MOST_REPLY_TOKENS;
    for (size_t i = 0; i < MOST_AT_ONCE; i++) done += w->places[i].n_generated;
    return cria_report_tuning(w->order.progress, "writing replies", done, total, err);
}

static cria_status write_all(writer *w, cria_error *err) {
    CRIA_TRY(start_engine(w, err));
    while (w->n_done < w->order.n_replies) {
        int timeout_ms = POLL_MS; /* All advance together, so it is enough to wait for one. */
        for (place *p = w->places; p < w->places + w->engine->info.n_sequences; p++) {
            if (p->request) {
                CRIA_TRY(follow(w, p, timeout_ms, err));
                timeout_ms = 0;
            }
            if (!p->request) CRIA_TRY(ask_next(w, p, err));
        }
        CRIA_TRY(report(w, err));
    }
    return CRIA_OK;
}

cria_status cria_write_replies(const cria_model *model, cria_reply_order order, cria_corpus *corpus, cria_error *err) {
    writer w = {.model = model, .order = order, .corpus = corpus};
    for (size_t i = 0; i < corpus->examples.len; i++) w.n_done += corpus->examples.data[i].index < order.n_replies;
    cria_status status = w.n_done < order.n_replies ? write_all(&w, err) : CRIA_OK;
    for (size_t i = 0; i < MOST_AT_ONCE; i++) cria_request_destroy(w.places[i].request);
    cria_engine_destroy(w.engine);
    return status;
}
