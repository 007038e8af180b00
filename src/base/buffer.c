#include "base/buffer.h"

#include "base/array.h"
#include "base/span.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

void cria_buffer_deinit(cria_buffer *buffer) {
    cria_free(buffer->data);
    *buffer = (cria_buffer){0};
}

/* Where `extra` bytes and a NUL can be written, or NULL. */
static char *room_for(cria_buffer *buffer, size_t extra) {
    if (!buffer->failed && !cria_array_reserve(buffer, extra + 1)) buffer->failed = true;
    return buffer->failed ? NULL : buffer->data + buffer->len;
}

void cria_buffer_append(cria_buffer *buffer, cria_str text) {
    char *end = room_for(buffer, text.len);
    if (!end) return;
    if (text.len) memcpy(end, text.data, text.len);
    end[text.len] = '\0';
    buffer->len += text.len;
}

void cria_buffer_append_byte(cria_buffer *buffer, char byte) {
    cria_buffer_append(buffer, (cria_str){&byte, 1});
}

void cria_buffer_append_code_point(cria_buffer *buffer, uint32_t code_point) {
    utf8proc_uint8_t bytes[4];
    size_t len = (size_t)utf8proc_encode_char((utf8proc_int32_t)code_point, bytes);
    cria_buffer_append(buffer, (cria_str){(const char *)bytes, len});
}

void cria_buffer_printf(cria_buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    size_t len = (unsigned)vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *end = room_for(buffer, len);
    if (!end) return;
    va_start(args, format);
    vsnprintf(end, len + 1, format, args);
    va_end(args);
    buffer->len += len;
}

void cria_buffer_truncate(cria_buffer *buffer, size_t len) {
    if (len >= buffer->len) return;
    buffer->len = len;
    buffer->data[len] = '\0';
}

void cria_buffer_consume(cria_buffer *buffer, size_t len) {
    if (len == 0) return;
    buffer->len -= len;
    memmove(buffer->data, buffer->data + len, buffer->len + 1);
}
