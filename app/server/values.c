#include "server/values.h"

#include "base/span.h"
#include "base/utf8.h"

#include <time.h>

json_t *text_json(cria_str bytes) {
    cria_buffer text = {0};
    cria_utf8_repair(bytes, false, &text);
    json_t *value = text.failed ? NULL : json_stringn_nocheck(cria_buffer_view(&text).data, text.len);
    cria_buffer_deinit(&text);
    return value;
}

json_t *string_json(const char *text) {
    return text ? text_json(cria_str_of(text)) : json_null();
}

json_t *buffer_json(cria_buffer text) {
    return text.failed ? NULL : text_json(cria_buffer_view(&text));
}

json_t *same_json(json_t *value) {
    return value;
}

json_t *bytes_json(cria_str bytes) {
    json_t *array = json_array();
    for (size_t i = 0; i < bytes.len; i++) add_item(&array, json_integer((uint8_t)bytes.data[i]));
    return array;
}

json_t *tokens_json(cria_token_span tokens) {
    json_t *array = json_array();
    for (size_t i = 0; i < tokens.len; i++) add_item(&array, json_integer(tokens.data[i]));
    return array;
}

json_t *texts_json(cria_str_span texts) {
    json_t *array = json_array();
    for (size_t i = 0; i < texts.len; i++) add_item(&array, text_json(texts.data[i]));
    return array;
}

json_t *time_json(int64_t unix_time) {
    char text[40] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){unix_time}, &parts)) strftime(text, sizeof text, "%FT%TZ", &parts);
    return json_string(text);
}

json_t *array_of(json_t *item) {
    json_t *array = json_array();
    add_item(&array, item);
    return array;
}

void add_item(json_t **array, json_t *item) {
    if (json_array_append_new(*array, item) == 0) return;
    json_decref(*array);
    *array = NULL;
}

json_t *add_members(json_t *object, const member *members) {
    for (const member *m = members; m->key; m++) {
        if (*m->key == '\0' || json_object_set_new(object, m->key, m->value) == 0) continue;
        json_decref(object);
        object = NULL;
    }
    return object;
}
