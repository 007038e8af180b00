/* transcript.h: all that a request yields, as bytes that can be compared. */
#pragma once

#include "base/buffer.h"

enum { TRANSCRIPT_MAX_CHOICES = 4 };

typedef struct {
    cria_buffer events[TRANSCRIPT_MAX_CHOICES]; /* Each token with its text and scores. */
    cria_buffer text[TRANSCRIPT_MAX_CHOICES];
    cria_finish finish[TRANSCRIPT_MAX_CHOICES];
    cria_token tokens[TRANSCRIPT_MAX_CHOICES][128];
    size_t n_tokens[TRANSCRIPT_MAX_CHOICES];
    cria_buffer rows; /* Logits, prompt scores and embeddings. */
    cria_request_stats stats;
    cria_error error;
} transcript;

/* Draws the same each time, and never ends a reply before its limit. */
cria_sampling transcript_sampling(const cria_model *model);

/* Polls the request to its end, and destroys it. */
transcript transcript_of(cria_request *request);
transcript transcript_run(cria_engine *engine, const cria_request_options *options);
void transcript_deinit(transcript *t);
/* True if `t` has the bits of `whole`, as far as it got before it was cancelled. */
bool transcript_agrees(const transcript *t, const transcript *whole);
