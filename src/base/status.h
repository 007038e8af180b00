/* status.h: how a failure travels. The status is for the program; the message is for the person, is one line, and
 * names the offending value and, where there is one, the fix. */
#pragma once

#include "cria.h"

#define CRIA_UNUSED __attribute__((unused))
#define CRIA_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Both accept a NULL err, and replace control characters so that a file's or a user's text cannot break the line. */
void cria_error_set(cria_error *err, cria_status status, const char *format, ...) CRIA_PRINTF(3);
/* Puts "context: " before the message. */
void cria_error_prefix(cria_error *err, const char *format, ...) CRIA_PRINTF(2);

/* A macro, so that the compiler and the analyser see which status comes back. */
#define cria_fail(err, status, ...) (cria_error_set((err), (status), __VA_ARGS__), (status))
#define cria_no_memory(err) cria_fail((err), CRIA_ERR_NO_MEMORY, "out of memory")

/* Returns a failure to the caller. For functions that have nothing to release. */
#define CRIA_TRY(call)                                                                                                 \
    do {                                                                                                               \
        cria_status tried = (call);                                                                                    \
        if (tried != CRIA_OK) return tried;                                                                            \
    } while (0)

/* Makes `text` safe to show as one line, in place. */
void cria_make_one_line(char *text);
