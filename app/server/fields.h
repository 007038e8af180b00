/* fields.h: reading a request's JSON. A field that is absent or null leaves its target as it is. The first mistake is
 * kept in `err`, with the field's name, so a reader checks once at the end. */
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "base/span.h"
#include "base/status.h"

typedef struct {
    json_t *object;   /* NULL counts as empty. */
    json_t *unread;   /* Optional: a copy of the object, from which each field goes as it is read. */
    const char *path; /* What messages put before a field's name, such as "thinking.". */
    cria_error *err;
} fields;

/* Each of these three is NULL if the field is absent, null or of the wrong type. */
json_t *field_any(fields f, const char *key);
json_t *field_array(fields f, const char *key);
json_t *field_object(fields f, const char *key);
/* The fields of an object inside the request. `path` ends with a dot. */
fields fields_within(fields outer, json_t *object, const char *path);

void field_bool(fields f, const char *key, bool *out);
void field_real(fields f, const char *key, float *out);
void field_count(fields f, const char *key, uint32_t *out);
/* Any negative number gives `if_negative`. */
void field_count_or(fields f, const char *key, uint32_t if_negative, uint32_t *out);
/* Empty if absent. The text is followed by a NUL. */
cria_str field_text(fields f, const char *key);
/* A string, or an array of them. The span lives in the arena, and its text in the request. */
void field_strings(fields f, const char *key, cria_arena *arena, cria_str_span *out);

void field_fail(fields f, const char *key, const char *format, ...) CRIA_PRINTF(3);
/* Fails if the field is there and asks for something: false, 0 and what is empty do not. */
void field_refuse(fields f, const char *key, const char *reason);
/* For fields that change nothing here. `keys` is such as "user metadata". */
void fields_skip(fields f, const char *keys);
/* For an object inside the request: logs the fields that ask for something, but for these. */
void fields_note_others(fields f, const char *keys);
/* True if any field asks for something. */
bool fields_have_any(fields f);

/* For rewriting a request. Both take the value, and report to `f` when memory runs out, as a NULL argument means. */
void put_member(fields f, json_t *object, const char *key, json_t *value);
void push_item(fields f, json_t *array, json_t *item);

/* Logs that something is being ignored, unless it has been logged before. Any thread. */
void note_ignored(const char *what, cria_str name);
