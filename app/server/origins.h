/* origins.h: where the parts of a translated request came from, so that an error names the client's own field. */
#pragma once

#include "server/fields.h"

/* Marks a chat request's message, part or tool as made from `from`. A tool also has the key of its schema. */
void mark_origin(fields from, const char *schema_key, json_t *made);
/* Marks the chat request's field `as` as being `key` of `from`. */
void mark_renamed_field(fields from, const char *key, json_t *chat, const char *as);
/* Takes all marks off a chat request, and gives a table of them. Reports to `f` when memory runs out. */
json_t *take_origins(fields f, json_t *chat);

/* Rewrites the path that the error begins with, if the table has it. `origins` may be NULL. */
void name_origin(const json_t *origins, cria_error *err);
