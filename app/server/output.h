/* output.h: writing JSON into a response, whole or as server-sent events. */
#pragma once

#include "server/exchange.h"
#include "server/values.h"

/* Appends a borrowed value, if there is one, with all its numbers' digits. Gives the whole buffer. */
cria_str dump_json(const json_t *value, cria_buffer *out);
/* The same as a JSON string. NULL if the value is, or memory runs out. */
json_t *dumped_json(const json_t *value);

/* These take their value, and write numbers with the digits that a float has. The status covers all that was sent. */
cria_status send_json(exchange *x, json_t *value);
cria_status send_text(exchange *x, const char *text);
/* An object without its closing brace, so that text can add members to it. */
void send_open_object(exchange *x, json_t *object);
void send_data(exchange *x, json_t *value);
/* An event that is named after the value's "type". */
void send_typed_event(exchange *x, json_t *value);

typedef struct {
    char text[40];
} random_id;

/* Such as "call_" and 24 hexadecimal digits. */
random_id make_id(const char *prefix);
