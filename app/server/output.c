#include "server/output.h"

#include "base/system.h"
#include "base/utf8.h"

#include <stdio.h>

json_t *text_json(cria_str bytes) {
    cria_buffer text = {0};
    cria_utf8_repair(bytes, false, &text);
    json_t *value = text.failed ? NULL : json_stringn_nocheck(cria_buffer_view(&text).data, text.len);
    cria_buffer_deinit(&text);
    return value;
}

json_t *bytes_json(cria_str bytes) {
    json_t *array = json_array();
    for (size_t i = 0; i < bytes.len; i++) json_array_append_new(array, json_integer((uint8_t)bytes.data[i]));
    return array;
}

json_t *tokens_json(cria_token_span tokens) {
    json_t *array = json_array();
    for (size_t i = 0; i < tokens.len; i++) json_array_append_new(array, json_integer(tokens.data[i]));
    return array;
}

static int append_piece(const char *piece, size_t len, void *out) {
    cria_buffer_append(out, (cria_str){piece, len});
    return 0;
}

cria_str dump_json(const json_t *value, cria_buffer *out) {
    if (value && json_dump_callback(value, append_piece, out, JSON_COMPACT | JSON_ENCODE_ANY) != 0) out->failed = true;
    return cria_buffer_view(out);
}

void append_json(cria_buffer *out, json_t *value) {
    enum { FLOAT_DIGITS = 9 }; /* Enough to read any float back exactly. */
    if (json_dump_callback(value, append_piece, out,
                           JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(FLOAT_DIGITS)) != 0)
        out->failed = true;
    json_decref(value);
}

cria_status send_json(exchange *x, json_t *value) {
    append_json(&x->out, value);
    return x->out.failed ? cria_no_memory(&x->error) : CRIA_OK;
}

void send_data(exchange *x, json_t *value) {
    cria_buffer_append(&x->out, cria_str_of("data: "));
    append_json(&x->out, value);
    cria_buffer_append(&x->out, cria_str_of("\n\n"));
}

void send_typed_event(exchange *x, json_t *value) {
    cria_buffer_printf(&x->out, "event: %s\n", cria_json_str(json_object_get(value, "type")).data);
    send_data(x, value);
}

random_id make_id(const char *prefix) {
    random_id id;
    snprintf(id.text, sizeof id.text, "%s%012llx%012llx", prefix, (unsigned long long)cria_random_seed() >> 16,
             (unsigned long long)cria_random_seed() >> 16);
    return id;
}
