/* generation.h: the one kind of request that every dialect translates to. It gathers each choice's text, scores and
 * parts, and a dialect says how to write those, whole or as a stream. generate.h runs it. */
#pragma once

#include "server/output.h"
#include "server/prompts.h"

enum {
    GENERATION_MAX_CHOICES = 256,    /* Over all its prompts. */
    GENERATION_MAX_SCORES = 1 << 20, /* That a response holds at once, alternatives included. Each takes about 1 KB. */
};

/* A stretch of a chat's reply. */
typedef struct {
    cria_delta_kind kind; /* Never CRIA_DELTA_ARGUMENTS: a call's text is its arguments. */
    cria_buffer text, name;
    random_id id;
    json_t *scores;          /* Of its tokens, if it is content and the dialect wants them. Else NULL. */
    size_t n_earlier_scores; /* Those from before the latest delta. */
} reply_part;

typedef struct {
    uint32_t index;
    cria_request *request;
    cria_token_span prompt;

    cria_buffer text, stop;
    cria_token_array tokens;
    json_t *scores; /* Of its tokens, as token_score_json makes them. A stream keeps only those not yet sent. */
    cria_finish finish;
    size_t n_characters_sent;
    uint32_t n_reported;      /* The prompt's tokens that the last report of progress counted. */
    uint32_t n_lines, indent; /* The newlines so far, and the blanks after the last; UINT32_MAX once others follow. */

    cria_reply *reply; /* These four are for chats. */
    CRIA_ARRAY(reply_part) parts;
    uint32_t n_calls, n_reasoning_tokens;
} choice_state;

/* Each sends JSON. Only `whole` is required; the others are for a stream, and come after the choice has taken in what
 * they are given. */
typedef struct {
    cria_status (*whole)(generation *g);
    void (*begin)(generation *g);
    void (*progress)(generation *g, const choice_state *first, cria_request_stats stats);
    void (*delta)(generation *g, const choice_state *c, const cria_delta *delta, bool begins_part);
    void (*event)(generation *g, choice_state *c, const cria_event *event); /* After its deltas. */
    void (*end)(generation *g);
    void (*keep_alive)(generation *g); /* By default it is a comment. */
    void (*error)(generation *g);      /* By default the exchange's error is sent as data. */
    const char *id_prefix;
    const char *kept_keys; /* Optional: the fields of the body that it reads again as it writes. */
    bool scores_content;   /* Scores go from the choice to the part whose text their tokens became. */
    bool scores_deltas;    /* A stream's scores stay with the choice until a delta has been sent. */
} dialect;

struct generation {
    exchange *x;
    const dialect *dialect;
    random_id id;
    int64_t created;

    cria_request_options options;
    cria_sampling sampling;
    bool is_stream, wants_usage, wants_progress, wants_timings, wants_echo, wants_tokens, is_verbose;
    uint32_t min_indent, max_ms; /* For infill: where, and from when on, a new line ends the reply. 0 is off. */
    uint32_t keep_alive_s;
    cria_chat *chat;
    cria_grammar *grammar;
    prompt_list prompts;
    bool is_truncated; /* An infill prompt was cut to fit. */
    json_t *notes;     /* Optional: what the dialect has kept of the request for writing the reply. */
    cria_arena arena;

    choice_state *choices; /* options.n_choices for each prompt. */
    size_t n_choices, n_finished_prompts, n_scores;
    bool has_ended;
    double last_sent_ms;
    uint32_t n_events; /* For dialects that number theirs. */

    uint64_t number;
    generation *next; /* In the server's list. */
};
