/* translation.h: building an OpenAI chat request out of another dialect's. What cannot be translated is passed on as it
 * is, so that the chat refuses it by name. Running out of memory is reported to the fields that are being read. */
#pragma once

#include "server/exchange.h"

typedef struct {
    char text[128];
} item_path;

/* The fields of an item of the array `key`, under a path such as "messages[2].", which lives in *path. */
fields item_at(fields outer, const char *key, size_t index, item_path *path);
/* Gives the chat a field, if the client sent it, under another name. Errors keep the client's. */
void translate_field(fields from, const char *key, json_t *chat, const char *as);
/* Borrows the value, which may be NULL. */
void set_if_given(fields f, json_t *object, const char *key, json_t *value);
/* Appends a message and returns it, borrowed. Takes `content`. Errors about it will have the path of `f`. */
json_t *add_message(fields f, json_t *messages, cria_str role, json_t *content);
/* Gives the message all of a client's fields but these, so that the chat reads or refuses them. */
void pass_on_others(fields given, const char *keys, json_t *message);
/* Takes the item. */
void add_to_list(fields f, json_t *message, const char *key, json_t *item);
void add_reasoning(fields f, json_t *message, cria_str text);
/* Takes `arguments`, which is a JSON string. */
void add_tool_call(fields f, json_t *message, cria_str id, cria_str name, json_t *arguments);
/* A part of a message's content, which the chat reads in any dialect's form. */
json_t *content_part(fields block);
/* The same for each part of a field that is a string or an array of parts. */
json_t *content_of(fields f, const char *key);
json_t *function_tool(fields tool, const char *schema_key);

/* Makes the exchange read the fields of `translated`, which it takes, and those of its own that have not been read. */
cria_status continue_as_chat(exchange *x, json_t *translated);
