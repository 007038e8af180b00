#include "server/fields.h"

#include "base/log.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <xxhash.h>

void field_fail(fields f, const char *key, const char *format, ...) {
    if (f.err->status != CRIA_OK) return;
    char problem[sizeof f.err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    cria_error_set(f.err, CRIA_ERR_INVALID, "%s%s %s", f.path, key, problem);
}

json_t *field_any(fields f, const char *key) {
    json_object_del(f.unread, key);
    json_t *value = json_object_get(f.object, key);
    return json_is_null(value) ? NULL : value;
}

static json_t *field_of_type(fields f, const char *key, json_type type, const char *description) {
    json_t *value = field_any(f, key);
    if (!value || json_typeof(value) == type) return value;
    field_fail(f, key, "must be %s", description);
    return NULL;
}

json_t *field_array(fields f, const char *key) {
    return field_of_type(f, key, JSON_ARRAY, "an array");
}

json_t *field_object(fields f, const char *key) {
    return field_of_type(f, key, JSON_OBJECT, "an object");
}

cria_str field_text(fields f, const char *key) {
    return cria_json_str(field_of_type(f, key, JSON_STRING, "a string"));
}

void field_strings(fields f, const char *key, cria_arena *arena, cria_str_span *out) {
    const json_t *value = field_any(f, key);
    if (!value) return;
    size_t len = json_is_array(value) ? json_array_size(value) : 1;
    cria_str *strings = cria_arena_alloc(arena, len, sizeof *strings);
    if (!strings) (void)cria_no_memory(f.err);
    for (size_t i = 0; strings && i < len; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item)) field_fail(f, key, "must be a string or an array of strings");
        strings[i] = cria_json_str(item);
    }
    *out = (cria_str_span){strings, strings ? len : 0};
}

fields fields_within(fields outer, json_t *object, const char *path) {
    if (object && !json_is_object(object) && outer.err->status == CRIA_OK)
        cria_error_set(outer.err, CRIA_ERR_INVALID, "%.*s must be an object", (int)strlen(path) - 1, path);
    return (fields){.object = object, .path = path, .err = outer.err};
}

void field_bool(fields f, const char *key, bool *out) {
    const json_t *value = field_any(f, key);
    if (json_is_boolean(value))
        *out = json_is_true(value);
    else if (value)
        field_fail(f, key, "must be true or false");
}

void field_real(fields f, const char *key, float *out) {
    const json_t *value = field_any(f, key);
    if (json_is_number(value))
        *out = (float)json_number_value(value);
    else if (value)
        field_fail(f, key, "must be a number");
}

void field_count_or(fields f, const char *key, uint32_t if_negative, uint32_t *out) {
    const json_t *value = field_any(f, key);
    double number = json_number_value(value);
    if (json_is_number(value) && number == floor(number))
        *out = number < 0 ? if_negative : (uint32_t)fmin(number, UINT32_MAX - 1);
    else if (value)
        field_fail(f, key, "must be a whole number");
}

void field_count(fields f, const char *key, uint32_t *out) {
    if (json_number_value(json_object_get(f.object, key)) < 0) field_fail(f, key, "must not be negative");
    field_count_or(f, key, *out, out);
}

static bool asks_for_something(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value) || json_object_size(value);
}

void field_refuse(fields f, const char *key, const char *reason) {
    if (asks_for_something(field_any(f, key))) field_fail(f, key, "is not supported: %s", reason);
}

bool fields_have_any(fields f) {
    for (void *field = json_object_iter(f.object); field; field = json_object_iter_next(f.object, field))
        if (asks_for_something(json_object_iter_value(field))) return true;
    return false;
}

void fields_note_others(fields f, const char *keys) {
    for (void *field = json_object_iter(f.object); field; field = json_object_iter_next(f.object, field)) {
        cria_str key = cria_str_of(json_object_iter_key(field));
        if (cria_str_is_among(key, keys) || !asks_for_something(json_object_iter_value(field))) continue;
        char name[256];
        snprintf(name, sizeof name, "%s%s", f.path, key.data);
        note_ignored("the unknown field", cria_str_of(name));
    }
}

void fields_skip(fields f, const char *keys) {
    for (size_t len; *keys; keys += len + (keys[len] == ' '))
        json_object_deln(f.unread, keys, len = strcspn(keys, " "));
}

void put_member(fields f, json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0) (void)cria_no_memory(f.err);
}

void push_item(fields f, json_t *array, json_t *item) {
    if (json_array_append_new(array, item) != 0) (void)cria_no_memory(f.err);
}

void note_ignored(const char *what, cria_str name) {
    enum { MAX_NOTES = 256 }; /* Clients cannot fill the log, or the memory, with new names. */
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t noted[MAX_NOTES];
    static size_t n_noted;
    uint64_t hash = XXH3_64bits(name.data, name.len);
    pthread_mutex_lock(&mutex);
    size_t i = 0;
    while (i < n_noted && noted[i] != hash) i++;
    if (i == n_noted && i < MAX_NOTES) {
        noted[n_noted++] = hash;
        cria_log(CRIA_LOG_INFO, "ignoring %s \"%.*s\", in this request and in later ones", what, CRIA_STR_ARG(name));
    }
    pthread_mutex_unlock(&mutex);
}
