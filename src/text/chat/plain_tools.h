/* plain_tools.h: simpler descriptions of the tools that a template fails on. Only the prompt changes: calls still
 * follow the schemas as they were given. */
#pragma once

#include "text/chat/format.h"

/* Replaces "tools" among the variables. A tool that the template can write stays as it is. In the others, keywords
 * that templates stumble on move into the descriptions, as JSON. Adds its work to *n_steps, and stops trying once that
 * has reached the limit of one rendering. */
cria_status cria_tools_make_plain(const cria_chat_format *format, json_t *variables, size_t *n_steps, cria_error *err);

/* Writes out, in place, what a schema implies and some templates must be told, or they leave out parameters: that one
 * with properties is an object's, and that the schema `true` is `{}`. */
void cria_tools_spell_out(json_t *tools, bool *failed);
