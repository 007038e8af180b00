/* reports.h: the figures about a generation that several dialects write in the same shape. */
#pragma once

#include "server/generation.h"

cria_request_stats request_stats(const choice_state *c);

/* 0 where there is nothing to divide by yet. */
double ratio(double numerator, double denominator);

typedef struct {
    size_t n_prompt, n_cached, n_generated, n_reasoning;
} usage;

/* Each prompt counts once, and every choice's tokens. */
usage generation_usage(const generation *g);
bool is_cut_short(const choice_state *c);

/* OpenAI's. */
const char *finish_reason(const choice_state *c);
/* The fields that a whole OpenAI reply and its chunks begin with. */
json_t *openai_envelope(const generation *g, const char *object, json_t *choices);
/* The same, with the figures that end a whole reply. */
json_t *openai_summary(const generation *g, const char *object, json_t *choices);
/* The chunk with the usage, if it was asked for, and then the end marker. */
void end_openai_stream(generation *g, const char *object);

/* llama.cpp's. */
json_t *timings_json(const choice_state *c);
/* These two take an object. They add how far a prompt has come, and how a choice has ended. */
json_t *with_progress(json_t *event, const generation *g, cria_request_stats stats);
json_t *with_outcome(json_t *result, const generation *g, const choice_state *c);
/* A token with its log-probability, and the likeliest alternatives with theirs. `score` may be NULL. */
json_t *token_score_json(const generation *g, cria_token token, const cria_token_score *score);
