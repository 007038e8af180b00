/* buffer.h: growable text. A zeroed buffer is empty. After memory runs out, appends do nothing and `failed` stays
 * set, so a writer checks once at the end. The bytes are always followed by a NUL. */
#pragma once

#include "base/status.h"

typedef struct {
    char *data;
    size_t len, capacity;
    bool failed;
} cria_buffer;

void cria_buffer_deinit(cria_buffer *buffer);
void cria_buffer_append(cria_buffer *buffer, cria_str text);
void cria_buffer_append_byte(cria_buffer *buffer, char byte);
void cria_buffer_append_code_point(cria_buffer *buffer, uint32_t code_point);
void cria_buffer_printf(cria_buffer *buffer, const char *format, ...) CRIA_PRINTF(2);
/* Keeps the first `len` bytes. */
void cria_buffer_truncate(cria_buffer *buffer, size_t len);
/* Removes the first `len` bytes. */
void cria_buffer_consume(cria_buffer *buffer, size_t len);

static inline cria_str cria_buffer_view(const cria_buffer *buffer) {
    return (cria_str){buffer->data ? buffer->data : "", buffer->len};
}
