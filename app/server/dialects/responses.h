/* responses.h: what the files for OpenAI's Responses share. Mistakes go to the fields' error. */
#pragma once

#include "server/exchange.h"

#define PREVIOUS_ITEM "previous_response_id's item." /* A path for errors. */

/* ---- responses_input.c ---- */

/* Appends the conversation to `messages`, and gives its items, with all that the request names by id looked up. The
 * instructions are not among them, since they hold for one response only. */
json_t *translate_input(exchange *x, json_t *messages);

/* ---- responses_tools.c ---- */

/* The chat knows only functions. A custom tool becomes one with the single argument "input", and a tool in a namespace
 * gets a longer name. Gives the way back: for each function's name, the tool's `type`, `name` and any `namespace`. */
json_t *translate_tools(fields in, const json_t *items, json_t *chat);
/* Whether the `tools` of an item of the conversation join those of the request. */
bool brings_tools(const json_t *item);
/* The name of the function for what has a `name` and perhaps a `namespace`. */
json_t *function_name_of(fields tool);
/* Between a custom tool's input and its function's arguments, which may have been cut short. Both give a string. */
json_t *custom_arguments_json(cria_str input);
json_t *custom_input_json(cria_str arguments);
