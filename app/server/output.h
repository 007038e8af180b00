/* output.h: writing responses. Whatever takes a JSON value releases it, and treats NULL as memory having run out. */
#pragma once

#include "server/exchange.h"

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *text_json(cria_str bytes);
json_t *bytes_json(cria_str bytes);
json_t *tokens_json(cria_token_span tokens);

/* Appends a borrowed value, if there is one, with all its numbers' digits. Gives the whole buffer. */
cria_str dump_json(const json_t *value, cria_buffer *out);
void append_json(cria_buffer *out, json_t *value);
cria_status send_json(exchange *x, json_t *value);
/* A server-sent event. */
void send_data(exchange *x, json_t *value);
/* One that is named after the value's "type". */
void send_typed_event(exchange *x, json_t *value);

typedef struct {
    char text[40];
} random_id;

/* Such as "call_" and 24 hexadecimal digits. */
random_id make_id(const char *prefix);
