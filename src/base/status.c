#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

const char *cria_version(void) {
    return CRIA_VERSION;
}

void cria_make_one_line(char *text) {
    while (*text) {
        utf8proc_int32_t code_point;
        utf8proc_ssize_t len = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code_point);
        if (len < 0)
            *text++ = '?';
        else if (utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC)
            *text++ = ' ';
        else
            text += len;
    }
}

void cria_error_set(cria_error *err, cria_status status, const char *format, ...) {
    if (!err) return;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
    cria_make_one_line(err->message);
}

void cria_error_prefix(cria_error *err, const char *format, ...) {
    if (!err) return;
    char context[sizeof err->message / 2]; /* A long path must leave room for the cause. */
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    cria_error cause = *err;
    cria_error_set(err, cause.status, "%s: %s", context, cause.message);
}
