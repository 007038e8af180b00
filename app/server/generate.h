/* generate.h: a generation from start to end: its prompts go to the engine, and the events to its dialect. */
#pragma once

#include "server/generation.h"

/* Gives the exchange a generation with the fields that all dialects share. NULL, with the error in x, on failure. */
generation *generation_create(exchange *x, const dialect *d);
/* Cancels what still runs. Accepts NULL. */
void generation_destroy(generation *g);

/* Once the prompts or the chat are set: submits them, and then writes the whole response or begins the stream. */
cria_status generation_run(generation *g);
/* Waits a moment and writes what has happened. For use until `has_ended`. */
void generation_stream(generation *g);

/* Reads the whole of an OpenAI chat request, and answers it in the dialect. */
cria_status run_chat(exchange *x, const dialect *d);
/* The same, for a generation that has been created. */
cria_status generation_run_chat(generation *g);
