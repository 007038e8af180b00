/* libFuzzer's entry point, and the checks. */
#include "fuzz/fuzz.h"

#include "base/utf8.h"

#include <sanitizer/common_interface_defs.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

enum { MAX_CPU_S = 5 }; /* For one input. libFuzzer's own limit is on the wall clock, which a busy machine runs down. */

static void on_too_slow(__attribute__((unused)) int number) {
    fuzz_fail("the input takes more than %d s", MAX_CPU_S);
}

static void limit_cpu_time(time_t limit_s) {
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = on_too_slow}, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {.tv_sec = limit_s}}, NULL);
}

cria_str fuzz_next_part(cria_str *rest) {
    cria_str part = {rest->data, cria_min(cria_str_find(*rest, cria_str_of(FUZZ_SEPARATOR)), rest->len)};
    *rest = cria_str_slice(*rest, cria_min(part.len + strlen(FUZZ_SEPARATOR), rest->len), rest->len);
    return part;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    cria_str rest = {(const char *)data, size_bytes}, parts[FUZZ_MAX_PARTS];
    for (size_t i = 0; i < FUZZ_MAX_PARTS; i++) {
        parts[i] = fuzz_next_part(&rest);
        parts[i].data = cria_memdup(parts[i].data, parts[i].len, 1);
    }
    limit_cpu_time(MAX_CPU_S);
    fuzz_one(parts);
    limit_cpu_time(0);
    for (size_t i = 0; i < FUZZ_MAX_PARTS; i++) cria_free(parts[i].data);
    return 0;
}

void fuzz_fail(const char *format, ...) {
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    __sanitizer_report_error_summary(message); /* stderr is closed, to keep the server's log out of the report. */
    abort();
}

bool fuzz_succeeded(cria_status status, const cria_error *err) {
    if (status == CRIA_OK) return true;
    if (err->status != status || status == CRIA_ERR_INTERNAL || !*err->message || strchr(err->message, '\n'))
        fuzz_fail("status %d came with the error %d, \"%s\"", status, err->status, err->message);
    if (getenv("FUZZ_SHOW_ERRORS")) __sanitizer_report_error_summary(err->message);
    return false;
}

bool fuzz_is_utf8(cria_str text) {
    return cria_utf8_valid_len(text) == text.len;
}

bool fuzz_is_json(cria_str text) {
    json_t *value;
    cria_error err;
    cria_status status = cria_json_parse(text, &value, &err);
    json_decref(value);
    return status != CRIA_ERR_INVALID || strstr(err.message, "overflow") ||
           strstr(err.message, "NUL byte in object key");
}
