/* request.h: a request and its sequences, one for each choice.
 *
 * Threads: submit allocates all that a request can ever need. From then on the engine's thread owns it, except for
 * the parts named `published`, which the engine's mutex guards, and `reader`, which are the polling thread's. Results
 * are only ever appended, so those within the published counts can be read without the mutex. */
#pragma once

#include "base/buffer.h"
#include "cache/cache.h"
#include "engine/reasoning.h"
#include "engine/sampler.h"
#include "engine/stop.h"
#include "text/grammar/matcher.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum { CRIA_MAX_CHOICES = 128 };

/* The log-probabilities of a run of tokens. Zeroed if they were not asked for. */
typedef struct {
    cria_token_score *scores;
    cria_logprob *tops; /* n_top_logprobs for each token. */
} cria_score_table;

typedef struct {
    uint32_t n_generated;
    cria_finish finish;
} cria_choice_progress;

typedef struct {
    cria_request *request;
    cria_token *tokens; /* The prompt, what has been generated, and during a step the draft. */
    uint32_t len;
    uint32_t next_output;        /* The first position whose logits or hidden state the request still needs. */
    cria_cache_sequence *cached; /* NULL unless the sequence is running. */
    cria_finish finish;

    cria_sampler *sampler;
    cria_matcher *matcher; /* NULL without a grammar. */
    cria_reasoning reasoning;
    cria_stop_search stop;

    cria_score_table scores; /* For each generated token. */
    size_t *n_safe_bytes;    /* For each generated token: how much of the text may be shown after it. */

    cria_choice_progress published;
    struct {
        cria_choice_progress seen;
        cria_buffer held; /* Bytes of the tokens seen that have not been shown. */
        size_t n_shown_bytes;
    } reader;
} cria_sequence;

typedef struct {
    cria_request_stats stats;
    uint32_t n_outputs; /* Positions of the first choice whose results have been stored. */
    bool has_ended;     /* The engine will not touch the request again. */
} cria_request_progress;

struct cria_request {
    cria_engine *engine;
    bool is_queued; /* The engine's mutex guards this and the next. */
    TAILQ_ENTRY(cria_request) in_queue;
    cria_request *next; /* In the engine's list of active requests. */
    cria_arena arena;
    cria_request_options options; /* Its views point into the arena; `sampling`, `grammar` and `stop` are unset. */
    cria_stops stops;
    uint32_t max_len; /* Of a sequence. */
    cria_sequence *choices;
    atomic_bool is_cancelled;

    cria_error error; /* What ended the request, if its status is not CRIA_OK. */
    cria_request_stats stats;
    double start_ms; /* 0 until the request leaves the queue. */
    cria_score_table prompt_scores;
    float *logits;
    float *embedding;
    size_t d_embedding;

    cria_request_progress published;
    pthread_cond_t has_news;
    struct {
        cria_event event;
        cria_buffer text;
        uint32_t n_processed;
    } reader;
};

/* Checks the options and copies them. The request is not yet known to the engine. */
cria_status cria_request_create(cria_engine *engine, const cria_request_options *options, cria_request **out,
                                cria_error *err);
/* Accepts NULL and half-built requests. */
void cria_request_free(cria_request *request);

/* What a generated token adds to the text. */
cria_str cria_request_token_text(const cria_request *request, cria_token token);

static inline bool cria_request_generates(const cria_request *request) {
    return request->max_len > request->options.prompt.len;
}

static inline bool cria_sequence_has_ended(const cria_sequence *sequence) {
    return sequence->finish != CRIA_FINISH_NONE || sequence->request->error.status != CRIA_OK;
}

static inline bool cria_sequence_is_first(const cria_sequence *sequence) {
    return sequence == sequence->request->choices;
}

/* The token that the reasoning budget demands next, or CRIA_NO_TOKEN. */
static inline cria_token cria_sequence_forced_token(const cria_sequence *sequence) {
    return cria_reasoning_forced_token(&sequence->reasoning, &sequence->request->options.reasoning);
}
