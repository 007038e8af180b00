/* edit.h: reading and changing a request's JSON without a check at every step. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "base/span.h"

/* Parses the option `name`, which must be of `type`. *out is NULL if the text is empty or null. */
cria_status cria_json_parse_option(const char *name, cria_str text, json_type type, json_t **out, cria_error *err);

/* Appends `value` as a template's `tojson` writes it. */
void cria_json_append(cria_buffer *out, const json_t *value);

/* These two take the new value's reference and accept NULL for any value. *failed is set if memory ran out, here or
 * in making that value. */
static inline void cria_json_put(json_t *object, const char *key, json_t *value, bool *failed) {
    if (json_object_set_new(object, key, value) != 0) *failed = true;
}

static inline void cria_json_push(json_t *array, json_t *value, bool *failed) {
    if (json_array_append_new(array, value) != 0) *failed = true;
}

/* Empties the buffer into a new string. */
static inline json_t *cria_json_take_text(cria_buffer *text) {
    json_t *string = text->failed ? NULL : json_stringn_nocheck(cria_buffer_view(text).data, text->len);
    cria_buffer_deinit(text);
    return string;
}

/* Empty unless the member is a string. */
static inline cria_str cria_json_text_at(const json_t *object, const char *key) {
    return cria_json_str(json_object_get(object, key));
}

static inline bool cria_message_has_role(const json_t *message, const char *role) {
    return cria_str_is(cria_json_text_at(message, "role"), role);
}

/* Adds `more` to a text, after a blank line unless either is empty. */
void cria_add_paragraph(cria_buffer *text, cria_str more);
/* The same for a member's text. */
void cria_json_add_paragraph(json_t *object, const char *key, cria_str more, bool *failed);
