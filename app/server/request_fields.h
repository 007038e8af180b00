/* request_fields.h: the fields of a generation that several dialects share. Mistakes go to the exchange's error. */
#pragma once

#include "server/generation.h"

/* Length, sampling, stops and streaming, on top of the server's flags. llama.cpp's fields work on every route. */
void read_request_fields(generation *g);

/* ---- sampling_fields.c ---- */

void read_sampling(generation *g);
/* The settings under the names that a request gives them. */
json_t *sampling_json(const cria_sampling *sampling, uint32_t max_tokens);

/* ---- grammar_fields.c ---- */

/* `grammar`, `json_schema` or `response_format`. At most one of the two is set. The caller deinits `schema`. */
void read_constraint(exchange *x, cria_str *gbnf, cria_buffer *schema);
/* Compiles the same, for a prompt that is not a chat. */
void read_grammar(generation *g);

/* ---- chat_fields.c ---- */

/* An OpenAI chat request's messages, tools and format. */
cria_status read_chat(exchange *x, cria_chat **out);
