#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

static cria_log_callback log_callback;
static void *log_user;

void cria_log_set_callback(cria_log_callback callback, void *user) {
    log_callback = callback;
    log_user = user;
}

void cria_log(cria_log_level level, const char *format, ...) {
    if (!log_callback) return;
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    cria_make_one_line(line);
    log_callback(log_user, level, line);
}
