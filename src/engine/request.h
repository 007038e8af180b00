/* request.h: a request and its sequences, one for each choice.
 *
 * Threads: from its submission on, the engine's thread owns a request, except for
 * the parts named `published`, which the engine's mutex guards, and `reader`, which are the polling thread's. Results
 * are only ever appended, so those within the published counts can be read without the mutex. */
#pragma once

#include "base/buffer.h"
#include "cache/disk/disk.h"
#include "engine/reasoning.h"
#include "engine/sampler.h"
#include "engine/sight/encoder.h"
#include "engine/sight/prompt_images.h"
#include "engine/stop.h"
#include "text/grammar/matcher.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum { CRIA_MAX_CHOICES = 128, CRIA_MAX_SALT_BYTES = 1024 };
/* After a wrong guess a recurrent model has some rows to run again. So many count as part of generating. */
enum { CRIA_MOST_REPLAYED = 16 };

typedef struct cria_group cria_group;

/* Each is positions of a prompt whose rows all see each other, so that one step must take them together. */
typedef struct {
    const cria_range *data;
    size_t len;
} cria_position_spans;

/* The log-probabilities of a run of tokens. Zeroed if they were not asked for. */
typedef struct {
    cria_token_score *scores;
    cria_logprob *tops; /* Room for the alternatives of the next n_spare tokens. */
    size_t n_spare;
} cria_score_table;

typedef struct {
    uint32_t n_generated;
    cria_finish finish;
} cria_choice_progress;

typedef struct {
    cria_request *request;
    cria_token *tokens; /* The prompt, what has been generated, and during a step the draft. NULL until it begins. */
    uint32_t len;
    uint32_t next_output;        /* The first position whose logits or hidden state the request still needs. */
    cria_cache_sequence *cached; /* NULL unless the sequence is running. */
    cria_seen_tile tile;
    cria_disk_trail trail;
    cria_finish finish;

    uint64_t last_step;    /* The latest that gave it rows, counting from 1. */
    uint32_t n_turn_steps; /* In which it has generated since it was admitted. */
    uint32_t n_evaluated;  /* When it was last paused. */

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
    cria_group *group;  /* Until the request has ended. */
    cria_request *next; /* In the group's list of active requests. */
    cria_arena arena;
    cria_request_options options; /* Its views point into the arena; `grammar`, `stop` and `images` are unset. */
    cria_grammar *grammar;
    cria_prompt_images images;
    cria_position_spans spans;
    bool is_shared; /* Its work may come from other requests, and go to them. If not, its root is its own. */
    cria_adapter_mix adapters;
    cria_str root_name; /* Its adapters and its salt. */
    uint64_t root;
    cria_stops stops;
    uint32_t max_len; /* Of a sequence. */
    cria_sequence *choices;
    atomic_bool is_cancelled;

    cria_error error; /* What ended the request, if its status is not CRIA_OK. */
    cria_request_stats stats;
    double start_ms; /* 0 until the request leaves the queue. */
    cria_score_table prompt_scores;
    float *logits;
    float *pooled, *embedding; /* The same, unless a head follows pooling. */
    size_t d_embedding;
    float *features; /* On a tapped engine: for each token of the first choice, those of the row that drew it. */

    cria_request_progress published;
    pthread_cond_t has_news;
    struct {
        cria_event event;
        cria_buffer text;
        uint32_t n_processed;
    } reader;
};

/* Checks the options and copies them. The request is not yet known to the engine. */
cria_status cria_request_create(cria_engine *engine, const cria_request_options *options, cria_position_spans spans,
                                cria_request **out, cria_error *err);
/* Accepts NULL and half-built requests. */
void cria_request_free(cria_request *request);

/* Notes a token's score, if it was asked for. A reply may end long before its limit, and alternatives are large, so
 * they get their memory for some hundred tokens at a time. */
cria_status cria_request_keep_score(cria_request *request, cria_score_table *table, size_t index,
                                    const cria_sample_result *result, cria_error *err);

/* Gives a sequence its memory, when it first runs: a request that waits holds little. */
cria_status cria_sequence_begin(cria_sequence *sequence, cria_error *err);
/* Releases all but its results. */
void cria_sequence_end(cria_sequence *sequence);

/* The span that holds a position, or else just that position. */
cria_range cria_request_span_at(const cria_request *request, uint32_t position);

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

/* Of a running sequence. */
static inline uint32_t cria_sequence_n_pending(const cria_sequence *sequence) {
    return sequence->len - sequence->cached->len;
}

/* With so many rows still to run. */
static inline bool cria_sequence_only_awaits_token(const cria_sequence *sequence, uint32_t n_pending) {
    bool is_past_prompt = sequence->len - n_pending >= sequence->request->stats.n_prompt;
    return n_pending <= 1 + (is_past_prompt ? CRIA_MOST_REPLAYED : 0);
}

static inline bool cria_sequence_is_generating(const cria_sequence *sequence) {
    return cria_sequence_only_awaits_token(sequence, cria_sequence_n_pending(sequence));
}

/* The token that the reasoning budget demands next, or CRIA_NO_TOKEN. */
static inline cria_token cria_sequence_forced_token(const cria_sequence *sequence) {
    return cria_reasoning_forced_token(&sequence->reasoning, &sequence->request->options.reasoning);
}
