/* values.h: building a response's JSON. Whatever takes a JSON value releases it. NULL means that memory ran out, and an
 * array or object that would hold it becomes NULL too, so a writer checks once at the end. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *text_json(cria_str bytes);
json_t *bytes_json(cria_str bytes);
json_t *tokens_json(cria_token_span tokens);
json_t *texts_json(cria_str_span texts);
/* As in 2026-01-31T23:59:59Z. */
json_t *time_json(int64_t unix_time);
json_t *array_of(json_t *item);
void add_item(json_t **array, json_t *item);

/* As in OBJECT(PAIR("index", 0), PAIR("text", text), PAIR_IF(has_ended, "usage", usage_json(g))). */
#define OBJECT(...) EXTENDED(json_object(), __VA_ARGS__)
/* Takes an object, and gives it back with more members. */
#define EXTENDED(object, ...) add_members(object, (const member[]){__VA_ARGS__, {0}})
/* The value is JSON, text or a number. A C string that is NULL gives null. C has no boolean expressions, so those need
 * json_boolean. */
#define PAIR(key, value) ((member){key, TO_JSON(value)})
#define PAIR_IF(condition, key, value) ((condition) ? PAIR(key, value) : (member){"", NULL})

/* ---- What those are made of ---- */

typedef struct {
    const char *key; /* Empty for a member that is left out; NULL after the last. */
    json_t *value;
} member;

json_t *add_members(json_t *object, const member *members);
json_t *string_json(const char *text);
json_t *buffer_json(cria_buffer text);
json_t *same_json(json_t *value);

// clang-format off
#define TO_JSON(value)                                                                                                 \
    _Generic(value, json_t *: same_json, cria_str: text_json, cria_buffer: buffer_json, char *: string_json,           \
             const char *: string_json, float: json_real, double: json_real, default: json_integer)(value)
// clang-format on
