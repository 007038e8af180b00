/* name.h: short texts made of our own words and a few numbers, such as a tensor's name. They need no memory, and one
 * that is passed on as cria_name_of(...).text lasts to the end of the statement. */
#pragma once

#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct {
    char text[160];
} cria_name;

CRIA_PRINTF(1) static inline cria_name cria_name_of(const char *format, ...) {
    cria_name name;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name.text, sizeof name.text, format, arguments);
    va_end(arguments);
    return name;
}
