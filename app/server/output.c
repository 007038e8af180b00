#include "server/output.h"

#include "base/system.h"

#include <stdio.h>

cria_str dump_json(const json_t *value, cria_buffer *out) {
    if (value) cria_json_write(value, JSON_COMPACT, out);
    return cria_buffer_view(out);
}

json_t *dumped_json(const json_t *value) {
    cria_buffer text = {0};
    dump_json(value, &text);
    json_t *string = value ? buffer_json(text) : NULL;
    cria_buffer_deinit(&text);
    return string;
}

static cria_status output_status(exchange *x) {
    return x->out.failed ? cria_no_memory(&x->error) : CRIA_OK;
}

cria_status send_json(exchange *x, json_t *value) {
    enum { FLOAT_DIGITS = 9 };
    cria_json_write(value, JSON_COMPACT | JSON_REAL_PRECISION(FLOAT_DIGITS), &x->out);
    json_decref(value);
    return output_status(x);
}

cria_status send_text(exchange *x, const char *text) {
    cria_buffer_append(&x->out, cria_str_of(text));
    return output_status(x);
}

void send_open_object(exchange *x, json_t *object) {
    if (send_json(x, object) == CRIA_OK) cria_buffer_truncate(&x->out, x->out.len - strlen("}"));
}

void send_data(exchange *x, json_t *value) {
    send_text(x, "data: ");
    send_json(x, value);
    send_text(x, "\n\n");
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
