/* json.h: between JSON text and Jansson's values. The caller releases them with json_decref.
 * Unlike Jansson alone, it accepts a byte order mark, \u0000, a bare scalar, an integer past 64 bits (as a real) and
 * a lone surrogate (as U+FFFD). */
#pragma once

#include "base/buffer.h"

#include <jansson.h>

enum { CRIA_JSON_MAX_DEPTH = 128, CRIA_JSON_MAX_VALUES = 1 << 21, CRIA_JSON_MAX_FILE_BYTES = 128 << 20 };

/* Parsing learns of a failed allocation from errno, which glibc also sets when malloc succeeds at its second attempt.
 * This hides that case from Jansson, and charges values to the thread's account (account.h). It holds for the whole
 * process, so it is for a program's main to call. */
void cria_json_replace_allocator(void);

/* Fails with CRIA_ERR_INVALID and the line and column, or with CRIA_ERR_LIMIT past a limit. */
cria_status cria_json_parse(cria_str text, json_t **out, cria_error *err);
/* Errors name the file, and bad syntax is CRIA_ERR_CORRUPT. Python's Infinity is read as a very large number. */
cria_status cria_json_read_file(const char *path, json_t **out, cria_error *err);

/* Appends the value as Jansson's `flags` say. When memory runs out the buffer fails, where json_dumps may drop a key.
 */
void cria_json_write(const json_t *value, size_t flags, cria_buffer *out);
/* Shares the members. NULL when memory runs out, where json_copy would leave some out, or if it is no object. */
json_t *cria_json_copy_object(json_t *object);

/* Empty unless `value` is a string. */
static inline cria_str cria_json_str(const json_t *value) {
    return json_is_string(value) ? (cria_str){json_string_value(value), json_string_length(value)} : (cria_str){"", 0};
}
